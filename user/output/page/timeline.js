// A lane for each thread, on which threads and a span of time are chosen.
import { binActivity, extentOf, weighThreads } from "./activity.js";
import { amountText } from "./amounts.js";
import { byId, make } from "./dom.js";

/** @typedef {import("./weights.js").Span} Span */

const MOST_LANES = 200, BIN_PIXELS = 3, LEAST_TICKS_IN_BIN = 4, LEAST_DRAG_PIXELS = 3, PIXELS_BETWEEN_MARKS = 90;

/** @param {number} ns */
function secondsText(ns) {
    return (ns / 1e9).toFixed(9).replace(/\.?0+$/, "");
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Float64Array} bins
 * @param {number} highest
 * @param {string} colour
 */
function drawBars(pen, bins, highest, colour) {
    const { width, height } = pen.canvas;
    pen.fillStyle = colour;
    bins.forEach((weight, bin) => {
        const left = Math.round((bin * width) / bins.length), right = Math.round(((bin + 1) * width) / bins.length);
        const size = Math.max(1, Math.round((height * weight) / highest));
        if (weight >= 0.5) pen.fillRect(left, height - size, right - left, size);
    });
}

export class Timeline {
    /**
     * @param {import("./profile.js").Profile} profile
     * @param {import("./weights.js").Choice} choice is changed in place
     * @param {() => void} onChange
     */
    constructor(profile, choice, onChange) {
        this.profile = profile;
        this.choice = choice;
        this.onChange = onChange;
        this.view = byId("timeline", HTMLElement);
        this.ruler = byId("ruler", HTMLElement);
        this.bounds = [byId("from", HTMLInputElement), byId("to", HTMLInputElement)];
        this.extent = extentOf(profile);
        // The heap's blocks are counted when the recording ends, so their times say nothing.
        this.hasTime = profile.about.kind !== "heap";
        /** @type {Uint8Array | null} */
        this.isUnderMatch = null;
        this.laneOf = new Int32Array(profile.about.threads.length);
        this.lanes = this.makeLanes();

        this.view.classList.toggle("timeless", !this.hasTime);
        for (const input of this.bounds) input.addEventListener("change", () => this.takeTypedSpan());
        byId("whole", HTMLElement).addEventListener("click", () => this.reset());
        this.view.addEventListener("pointerdown", event => this.beginDrag(event));
        new ResizeObserver(() => this.draw()).observe(this.ruler);
        this.showChoice();
    }

    makeLanes() {
        const { about } = this.profile, weights = weighThreads(this.profile);
        const ranked = [...weights.keys()].sort((a, b) => weights[b] - weights[a]);
        const groups = ranked.slice(0, MOST_LANES).map(thread => [thread]);
        if (ranked.length > MOST_LANES) groups.push(ranked.slice(MOST_LANES));
        return groups.map((threads, number) => {
            const name = threads.length > 1 ? `${threads.length} other threads` : about.threads[threads[0]];
            const weight = threads.reduce((sum, thread) => sum + weights[thread], 0);
            const canvas = make("canvas", ""), amount = make("span", "faint", amountText(about, weight));
            const button = make("button", "", make("span", "name", name), " ", amount);
            button.title = name;
            button.addEventListener("click", event =>
                this.chooseThreads(threads, event.ctrlKey || event.metaKey || event.shiftKey));
            byId("lanes", HTMLElement).append(make("div", "lane", button, canvas));
            for (const thread of threads) this.laneOf[thread] = number;
            return { threads, weight, button, canvas };
        });
    }

    /**
     * @param {number[]} threads
     * @param {boolean} keepsOthers
     */
    chooseThreads(threads, keepsOthers) {
        const chosen = this.choice.threads;
        const drops = chosen.has(threads[0]) && (keepsOthers || chosen.size === threads.length);
        if (!keepsOthers) chosen.clear();
        for (const thread of threads) {
            if (drops) chosen.delete(thread);
            else chosen.add(thread);
        }
        this.commit();
    }

    reset() {
        this.choice.threads.clear();
        this.choice.span = null;
        this.commit();
    }

    commit() {
        this.showChoice();
        this.onChange();
    }

    takeTypedSpan() {
        const [from, to] = this.bounds.map((input, isEnd) => {
            const text = input.value.trim();
            return text ? Math.round(Number(text) * 1e9) : isEnd ? Infinity : -Infinity;
        });
        const isSound = from < to;
        for (const input of this.bounds) input.ariaInvalid = `${!isSound}`;
        if (!isSound) return;
        this.choice.span = Number.isFinite(from) || Number.isFinite(to) ? { from, to } : null;
        this.commit();
    }

    /**
     * The time under the pointer, with no more digits than a pixel can tell.
     * @param {PointerEvent} event
     */
    timeAt(event) {
        const { left, width } = this.ruler.getBoundingClientRect(), { from, to } = this.extent;
        const step = 10 ** Math.max(0, Math.floor(Math.log10((to - from) / width)));
        const time = from + ((event.clientX - left) / width) * (to - from);
        const steps = Math.min(Math.max(Math.round(time / step), Math.floor(from / step)), Math.ceil(to / step));
        return steps * step;
    }

    /** @param {PointerEvent} down */
    beginDrag(down) {
        const { target } = down;
        if (!this.hasTime || down.button || !(target instanceof HTMLCanvasElement || target === this.ruler)) return;
        /** @type {(event: PointerEvent) => Span | null} */
        const spanTo = event => {
            const [from, to] = [this.timeAt(down), this.timeAt(event)].sort((a, b) => a - b);
            return Math.abs(event.clientX - down.clientX) >= LEAST_DRAG_PIXELS && from < to ? { from, to } : null;
        };
        const drag = new AbortController(), { signal } = drag;
        this.view.setPointerCapture(down.pointerId);
        this.view.addEventListener("pointermove", event => this.showSpan(spanTo(event)), { signal });
        this.view.addEventListener("pointerup", event => (this.choice.span = spanTo(event)), { signal });
        this.view.addEventListener("lostpointercapture", () => {
            drag.abort();
            this.commit();
        }, { signal });
    }

    /** @param {Span | null} span */
    showSpan(span) {
        const { from, to } = this.extent;
        [span?.from ?? -Infinity, span?.to ?? Infinity].forEach((time, isEnd) => {
            const part = Math.min(1, Math.max(0, (time - from) / (to - from)));
            this.view.style.setProperty(isEnd ? "--to" : "--from", `${part}`);
            this.bounds[isEnd].value = Number.isFinite(time) ? secondsText(time) : "";
            this.bounds[isEnd].ariaInvalid = "false";
        });
        this.view.classList.toggle("has-span", span !== null);
    }

    showChoice() {
        const { span, threads } = this.choice;
        this.showSpan(span);
        this.view.classList.toggle("has-threads", threads.size > 0);
        byId("whole", HTMLButtonElement).disabled = !span && !threads.size;
        for (const lane of this.lanes) lane.button.ariaPressed = `${threads.has(lane.threads[0])}`;
    }

    /** @param {Uint8Array | null} isUnderMatch by frame */
    mark(isUnderMatch) {
        this.isUnderMatch = isUnderMatch;
        this.draw();
    }

    drawRuler() {
        const { from, to } = this.extent;
        const rough = Math.max(1, ((to - from) * PIXELS_BETWEEN_MARKS) / this.ruler.clientWidth);
        const decade = 10 ** Math.floor(Math.log10(rough));
        const step = decade * ([1, 2, 5].find(factor => factor * decade >= rough) ?? 10);
        const first = Math.ceil(from / step), count = Math.ceil(to / step) - first;
        this.ruler.replaceChildren(...Array.from({ length: count }, (_, i) => {
            const time = (first + i) * step, mark = make("span", "", `${secondsText(time)} s`);
            mark.style.left = `${(100 * (time - from)) / (to - from)}%`;
            return mark;
        }));
    }

    draw() {
        const pixels = this.ruler.clientWidth, { extent, laneOf, lanes } = this, { periodNs } = this.profile.about;
        if (!pixels) return;
        const style = getComputedStyle(this.view);
        const ticks = (extent.to - extent.from) / (periodNs || 1);
        const binCount = this.hasTime ? Math.ceil(Math.min(pixels / BIN_PIXELS, ticks / LEAST_TICKS_IN_BIN)) : 1;
        const grid = { extent, binCount, laneCount: lanes.length, laneOf };
        const activities = binActivity(this.profile, grid, this.isUnderMatch);
        // The lane of all other threads would dwarf the rest, so it does not set the scale.
        const highest = Math.max(...activities.slice(0, MOST_LANES).map(({ all }) => Math.max(...all)));
        if (this.hasTime) this.drawRuler();
        activities.forEach(({ all, waiting, matched }, number) => {
            const { canvas } = lanes[number], pen = canvas.getContext("2d");
            if (!pen) return;
            canvas.width = pixels * devicePixelRatio;
            canvas.height = 16 * devicePixelRatio;
            const running = all.map((sum, bin) => sum - waiting[bin]);
            const layers = { "--waiting": all, "--running": running, "--matched": matched };
            for (const [name, bins] of Object.entries(layers)) {
                if (this.hasTime) {
                    drawBars(pen, bins, highest, style.getPropertyValue(name));
                } else {
                    pen.fillStyle = style.getPropertyValue(name);
                    pen.fillRect(0, 0, (canvas.width * bins[0]) / highest, canvas.height);
                }
            }
        });
    }
}
