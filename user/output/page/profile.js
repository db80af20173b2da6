// Reads the profile that page_writer.c has put into the page.
import { byId } from "./dom.js";

/**
 * @typedef {[hue: number, saturation: number, lightness: number]} Colour
 * @typedef {{name: string, colour: Colour}} Family
 *
 * @typedef {object} Description
 * @property {string} title
 * @property {"cpu" | "off-cpu" | "wall" | "heap" | "calls" | "weight"} kind
 * @property {string} unit
 * @property {number} periodNs
 * @property {number} startedMs
 * @property {boolean} isInverted
 * @property {boolean} allFrames
 * @property {number} sampleCount
 * @property {number} frameCount
 * @property {number} lost
 * @property {[what: string, count: number][]} incomplete
 * @property {[what: string, count: number][]} troubles
 * @property {string[]} threads
 * @property {Family[]} families
 * @property {[name: string, module: string, file: string, family: number, colour: Colour][]} labels
 *
 * @typedef {object} Label What frames are merged by. A function's inlined copies have a label of their own.
 * @property {string} name
 * @property {string} module
 * @property {string} file
 * @property {string} family
 * @property {Colour} colour
 * @property {number} owner The label that stands for the function, with all its copies.
 *
 * @typedef {object} Frames A call tree, depth first. Frame 0 is the root, and its children are the commands.
 * @property {Int32Array} label
 * @property {Int32Array} parent
 * @property {Int32Array} end The first frame after those that this one leads to.
 * @property {Int32Array} outsideKernel The innermost frame on the way here that is not the kernel's.
 * @property {Int32Array} payer The frame that gets the self weight of the stacks that end here: see measure.h.
 *
 * @typedef {object} Samples
 * @property {Int32Array} frame
 * @property {Int32Array} thread
 * @property {Float64Array} time Nanoseconds from the start; for a wait, to its end.
 * @property {Float64Array} weight
 *
 * @typedef {{about: Description, labels: Label[], frames: Frames, samples: Samples}} Profile
 */

/**
 * The reverse of packed_numbers.c.
 * @param {string} id
 * @returns {Promise<() => number>} gives the next number at each call
 */
async function unpack(id) {
    const text = atob(byId(id, HTMLScriptElement).text), packed = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
    const inflated = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
    const bytes = new Uint8Array(await new Response(inflated).arrayBuffer());
    let at = 0;
    return () => {
        // Most numbers fit into small integers, which are much faster than the floats that the rest need.
        let number = 0, shift = 0;
        for (; bytes[at] >= 128 && shift < 21; shift += 7) number |= (bytes[at++] & 127) << shift;
        if (bytes[at] < 128) return number | (bytes[at++] << shift);
        let scale = 1 << shift;
        for (; bytes[at] >= 128; scale *= 128) number += (bytes[at++] - 128) * scale;
        return number + bytes[at++] * scale;
    };
}

/**
 * The labels of the description, and after them one more for the root.
 * @param {Description} about
 * @returns {Label[]}
 */
function readLabels(about) {
    /** @type {Map<string, number>} */
    const owners = new Map();
    const labels = about.labels.map(([name, module, file, familyNumber, colour], number) => {
        const family = about.families[familyNumber].name;
        const key = `${family === "inlined" ? "native" : family}\n${module}\n${name}`;
        const owner = owners.get(key) ?? number;
        owners.set(key, owner);
        return { name, module, file, family, colour, owner };
    });
    labels.push({ name: "all", module: "", file: "", family: "thread", colour: [0, 0, 88], owner: labels.length });
    return labels;
}

/**
 * @param {() => number} next
 * @param {number} count
 * @param {Label[]} labels
 */
function readFrames(next, count, labels) {
    const column = () => new Int32Array(count);
    const label = column(), parent = column(), end = column().fill(count);
    const outsideKernel = column(), payer = column(), ofId = column();
    const isKernel = labels.map(one => one.family === "kernel");
    label[0] = labels.length - 1;
    for (let frame = 1; frame < count; frame++) {
        let caller = frame - 1;
        for (let levelsLeft = next(); levelsLeft; levelsLeft--) {
            end[caller] = frame;
            caller = parent[caller];
        }
        parent[frame] = caller;
        label[frame] = next();
        outsideKernel[frame] = isKernel[label[frame]] ? outsideKernel[caller] : frame;
        ofId[next()] = frame;
        const payerId = next();
        payer[frame] = payerId ? ofId[payerId] : frame;
    }
    return { frames: { label, parent, end, outsideKernel, payer }, ofId };
}

/**
 * @param {() => number} next
 * @param {number} count
 * @param {Int32Array} frameOfId
 * @returns {Samples}
 */
function readSamples(next, count, frameOfId) {
    const frame = new Int32Array(count), thread = new Int32Array(count);
    const time = new Float64Array(count), weight = new Float64Array(count);
    for (let i = 0, now = 0; i < count; i++) {
        frame[i] = frameOfId[next()];
        thread[i] = next();
        // The time since the sample before, in zigzag form: an odd number stands for a step backward.
        const step = next();
        time[i] = now += step % 2 ? -(step + 1) / 2 : step / 2;
        weight[i] = next();
    }
    return { frame, thread, time, weight };
}

/** @returns {Promise<Profile>} */
export async function readProfile() {
    const unpacking = Promise.all([unpack("frame-data"), unpack("sample-data")]);
    /** @type {Description} */
    const about = JSON.parse(byId("description", HTMLScriptElement).text);
    const labels = readLabels(about);
    const [frameNumbers, sampleNumbers] = await unpacking;
    const { frames, ofId } = readFrames(frameNumbers, about.frameCount + 1, labels);
    return { about, labels, frames, samples: readSamples(sampleNumbers, about.sampleCount, ofId) };
}
