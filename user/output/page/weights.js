// Adds up the samples that have been chosen, by frame and by function, under the rules of `snag report`.
import { weighsTime } from "./amounts.js";

/**
 * @typedef {import("./profile.js").Profile} Profile
 * @typedef {{from: number, to: number}} Span Nanoseconds from the start. It holds `from`, and not `to`.
 * @typedef {{span: Span | null, threads: Set<number>, showsKernel: boolean}} Choice No threads means all.
 *
 * @typedef {object} Weights
 * @property {Profile} profile
 * @property {number} whole
 * @property {Float64Array} total By frame.
 * @property {Float64Array} charged By frame: what counts as its own.
 * @property {Float64Array} functionSelf By a label's owner.
 * @property {Float64Array} functionTotal
 */

/**
 * @param {Profile} profile
 * @param {Choice} choice
 * @returns {Float64Array} the weight of the stacks that end at each frame
 */
function weighStacks({ about, frames, samples }, { span, threads }) {
    const self = new Float64Array(frames.label.length);
    const isChosen = Uint8Array.from(about.threads, (_, thread) => Number(!threads.size || threads.has(thread)));
    const { from, to } = span ?? { from: -Infinity, to: Infinity }, hasLength = weighsTime(about);
    for (let i = 0; i < samples.frame.length; i++) {
        if (!isChosen[samples.thread[i]]) continue;
        const time = samples.time[i], frame = samples.frame[i];
        if (hasLength) self[frame] += Math.max(0, Math.min(time, to) - Math.max(time - samples.weight[i], from));
        else if (time >= from && time < to) self[frame] += samples.weight[i];
    }
    return self;
}

/**
 * @param {Float64Array} weights by frame
 * @param {Int32Array} destination the frame that gets each one's weight
 */
function moved(weights, destination) {
    const sums = new Float64Array(weights.length);
    for (let frame = 0; frame < sums.length; frame++) sums[destination[frame]] += weights[frame];
    return sums;
}

/**
 * @param {Profile} profile
 * @param {Choice} choice
 * @returns {Weights}
 */
export function weigh(profile, choice) {
    const { labels, frames } = profile;
    const self = weighStacks(profile, choice);
    const [total, charged] = [self, moved(self, frames.payer)].map(
        weights => (choice.showsKernel ? weights : moved(weights, frames.outsideKernel)));
    for (let frame = total.length - 1; frame > 0; frame--) total[frames.parent[frame]] += total[frame];

    const functionSelf = new Float64Array(labels.length), functionTotal = new Float64Array(labels.length);
    const owners = Int32Array.from(labels, label => label.owner), countedUpTo = new Int32Array(labels.length);
    for (let frame = 1; frame < total.length; frame++) {
        const owner = owners[frames.label[frame]];
        functionSelf[owner] += charged[frame];
        // Recursion counts once.
        if (frame < countedUpTo[owner]) continue;
        functionTotal[owner] += total[frame];
        countedUpTo[owner] = frames.end[frame];
    }
    return { profile, whole: total[0], total, charged, functionSelf, functionTotal };
}

/**
 * @param {Profile} profile
 * @param {boolean[]} isMatch by label
 * @returns {Uint8Array} for each frame, whether it or one of its callers matches
 */
export function framesUnderMatches({ frames }, isMatch) {
    const isUnder = new Uint8Array(frames.label.length);
    for (let frame = 1; frame < isUnder.length; frame++)
        isUnder[frame] = isUnder[frames.parent[frame]] || Number(isMatch[frames.label[frame]]);
    return isUnder;
}

/**
 * @param {Weights} weights
 * @param {Uint8Array} isUnderMatch by frame
 */
export function matchedWeight({ profile, total }, isUnderMatch) {
    let sum = 0;
    for (let frame = 1; frame < total.length; frame++)
        if (isUnderMatch[frame] && !isUnderMatch[profile.frames.parent[frame]]) sum += total[frame];
    return sum;
}
