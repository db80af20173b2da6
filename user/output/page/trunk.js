// The frames that nearly all stacks from one entry point begin with, by the rule of trunk.c.

/** @typedef {import("./branch.js").Branch} Branch */

const SHARED_BY = 0.9, KEPT_FRAMES = 2, SHORTEST_FOLD = 3;

/**
 * @param {Branch} entry the outermost frame of its stacks
 * @returns {Branch[]} those to fold, outermost first; or none
 */
export function findTrunk(entry) {
    const { labels } = entry.growth.weights.profile;
    const trunk = [];
    for (let branch = entry; branch && branch.weight >= entry.weight * SHARED_BY; branch = branch.children[0]) {
        if (["kernel", "truncated"].includes(labels[branch.label].family)) break;
        trunk.push(branch);
    }
    return trunk.length >= SHORTEST_FOLD + KEPT_FRAMES ? trunk.slice(0, -KEPT_FRAMES) : [];
}
