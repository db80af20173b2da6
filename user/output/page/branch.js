// The trees that are drawn: toward callees or toward callers, from the root or from one function. A branch finds its
// children only when it is asked, so the cost of a view follows what it shows.

/**
 * @typedef {import("./weights.js").Weights} Weights
 * @typedef {{weights: Weights, goesToCallers: boolean, mergesCopies: boolean}} Growth
 */

export class Branch {
    /**
     * @param {Growth} growth
     * @param {number} label
     */
    constructor(growth, label) {
        this.growth = growth;
        this.label = label;
        this.weight = 0;
        /** @type {number[]} The frames of the profile that are merged here. */
        this.frames = [];
        /** @type {number[]} What each of those adds. */
        this.parts = [];
        /** @type {Branch[] | null} The children, once they have been asked for. */
        this.found = null;
    }

    /**
     * @param {number} frame
     * @param {number} weight
     */
    add(frame, weight) {
        this.frames.push(frame);
        this.parts.push(weight);
        this.weight += weight;
    }

    /** The heaviest first. */
    get children() {
        const { profile, total } = this.growth.weights, { parent, end } = profile.frames;
        this.found ??= mergeFrames(this.growth, take => {
            this.frames.forEach((frame, i) => {
                if (this.growth.goesToCallers) take(parent[frame], this.parts[i]);
                else for (let child = frame + 1; child < end[frame]; child = end[child]) take(child, total[child]);
            });
        });
        return this.found;
    }
}

/**
 * @param {Growth} growth
 * @param {(take: (frame: number, weight: number) => void) => void} offer
 */
function mergeFrames(growth, offer) {
    const { labels, frames } = growth.weights.profile;
    /** @type {Map<number, Branch>} */
    const byLabel = new Map();
    offer((frame, weight) => {
        if (!frame || !weight) return;
        const label = growth.mergesCopies ? labels[frames.label[frame]].owner : frames.label[frame];
        let branch = byLabel.get(label);
        if (!branch) byLabel.set(label, (branch = new Branch(growth, label)));
        branch.add(frame, weight);
    });
    return [...byLabel.values()].sort((a, b) => b.weight - a.weight || a.label - b.label);
}

/**
 * @param {Weights} weights
 * @param {boolean} isInverted
 */
export function wholeTree(weights, isInverted) {
    const growth = { weights, goesToCallers: isInverted, mergesCopies: isInverted };
    const root = new Branch(growth, weights.profile.frames.label[0]);
    root.add(0, weights.whole);
    if (isInverted) root.found = mergeFrames(growth, take => weights.charged.forEach((own, frame) => take(frame, own)));
    return root;
}

/**
 * A recursive stack counts once in each tree: its callers from the innermost call, and its callees from the outermost.
 * @param {Weights} weights
 * @param {number} owner
 */
export function relativesOf(weights, owner) {
    const { labels, frames } = weights.profile, isCopy = labels.map(label => label.owner === owner);
    const callers = new Branch({ weights, goesToCallers: true, mergesCopies: true }, owner);
    const callees = new Branch({ weights, goesToCallers: false, mergesCopies: true }, owner);
    /** @type {number[]} The calls on the way to a frame, by their index in `callers`. */
    const open = [];
    for (let frame = 1; frame < frames.label.length; frame++) {
        const weight = weights.total[frame];
        if (!weight || !isCopy[frames.label[frame]]) continue;
        while (open.length && frames.end[callers.frames[open[open.length - 1]]] <= frame) open.pop();
        if (open.length) callers.parts[open[open.length - 1]] -= weight;
        else callees.add(frame, weight);
        open.push(callers.frames.length);
        callers.add(frame, weight);
    }
    callers.weight = callees.weight;
    return { callers, callees };
}
