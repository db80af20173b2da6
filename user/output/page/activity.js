// What each thread did over time, in the bins that the timeline draws.
import { weighsTime } from "./amounts.js";

/**
 * @typedef {import("./profile.js").Profile} Profile
 * @typedef {import("./weights.js").Span} Span
 * @typedef {{all: Float64Array, waiting: Float64Array, matched: Float64Array}} Activity Both others are parts of `all`.
 */

/**
 * @param {Profile} profile
 * @returns {Span} one that holds every sample
 */
export function extentOf({ about, samples: { time, weight } }) {
    const hasLength = weighsTime(about);
    let from = Infinity, to = -Infinity;
    for (let i = 0; i < time.length; i++) {
        from = Math.min(from, hasLength ? time[i] - weight[i] : time[i]);
        to = Math.max(to, time[i] + 1);
    }
    return time.length ? { from, to } : { from: 0, to: 1 };
}

/** @param {Profile} profile */
export function weighThreads({ about, samples }) {
    const sums = new Float64Array(about.threads.length);
    for (let i = 0; i < samples.thread.length; i++) sums[samples.thread[i]] += samples.weight[i];
    return sums;
}

/**
 * Shares a weight among the bins between two places, which are counted in bins.
 * @param {Float64Array} bins
 * @param {number} start
 * @param {number} end
 * @param {number} weight
 */
function spread(bins, start, end, weight) {
    const first = Math.floor(start);
    if (end <= first + 1) {
        bins[first] += weight;
        return;
    }
    for (let bin = first; bin < end; bin++)
        bins[bin] += (weight * (Math.min(end, bin + 1) - Math.max(start, bin))) / (end - start);
}

/**
 * @param {Profile} profile
 * @param {{extent: Span, binCount: number, laneCount: number, laneOf: Int32Array}} grid `laneOf` goes by thread
 * @param {Uint8Array | null} isUnderMatch by frame
 * @returns {Activity[]} for each lane
 */
export function binActivity({ about, samples }, { extent, binCount, laneCount, laneOf }, isUnderMatch) {
    const bins = () => new Float64Array(binCount);
    const lanes = Array.from({ length: laneCount }, () => ({ all: bins(), waiting: bins(), matched: bins() }));
    const binsPerNs = binCount / (extent.to - extent.from);
    const hasLength = weighsTime(about), isWall = about.kind === "wall";
    for (let i = 0; i < samples.time.length; i++) {
        const lane = lanes[laneOf[samples.thread[i]]], weight = samples.weight[i];
        const end = (samples.time[i] - extent.from) * binsPerNs;
        const start = hasLength ? Math.max(0, end - weight * binsPerNs) : end;
        spread(lane.all, start, end, weight);
        // Waits are told from ticks by their weight: a tick weighs exactly its period, and a wait almost never does.
        if (isWall && weight !== about.periodNs) spread(lane.waiting, start, end, weight);
        if (isUnderMatch?.[samples.frame[i]]) spread(lane.matched, start, end, weight);
    }
    return lanes;
}
