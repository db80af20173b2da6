// Where each box of the flame graph goes.
import { findTrunk } from "./trunk.js";

/**
 * @typedef {import("./branch.js").Branch} Branch
 *
 * @typedef {object} Tile
 * @property {Branch} branch For a fold, its first frame.
 * @property {Branch[]} folded The frames that it stands for, if it is a fold.
 * @property {Tile | null} parent
 * @property {number} row
 * @property {number} left As a part of the graph's width.
 * @property {number} width
 * @property {number} narrowCount How many children are too narrow to draw. They come after the others.
 * @property {number} narrowWidth
 *
 * @typedef {{rows: Tile[][], zoomed: Tile}} Layout
 */

// The row of the outermost frames, after those of the root and of the commands.
const ENTRY_ROW = 2;

/** @param {Tile} tile */
function childrenOf({ branch, folded }) {
    if (!folded.length) return branch.children;
    const leaving = folded.flatMap((frame, i) => frame.children.filter(child => child !== folded[i + 1]));
    return leaving.sort((a, b) => b.weight - a.weight);
}

/**
 * Names a tile so that it can be found again under another choice of samples: the first frame of each row, and after
 * a fold the frames up to the one that the next row hangs from.
 * @param {Tile} tile
 * @returns {number[]} labels, from the root's child on
 */
export function pathOf(tile) {
    const reversed = [];
    for (let at = tile; at.parent; at = at.parent) {
        const { branch, parent: { folded } } = at;
        reversed.push(branch.label);
        const callers = folded.slice(1, folded.findIndex(frame => frame.children.includes(branch)) + 1);
        reversed.push(...callers.map(frame => frame.label).reverse());
    }
    return reversed.reverse();
}

/**
 * @param {Branch} root
 * @param {number[]} path
 * @returns {Set<Branch>} the branches along as much of the path as this tree has
 */
function follow(root, path) {
    const passed = new Set([root]);
    let branch = root;
    for (const label of path) {
        const next = branch.children.find(child => child.label === label);
        if (!next) break;
        passed.add((branch = next));
    }
    return passed;
}

/**
 * @param {Branch} root
 * @param {{zoomPath: number[], folds: boolean, narrowest: number}} view `narrowest` is a part of the graph's width
 * @returns {Layout}
 */
export function layOut(root, { zoomPath, folds, narrowest }) {
    /** @type {Tile[][]} */
    const rows = [];
    /** @type {(branch: Branch, parent: Tile | null, left: number, width: number) => Tile} */
    const place = (branch, parent, left, width) => {
        const row = parent ? parent.row + 1 : 0, folded = folds && row === ENTRY_ROW ? findTrunk(branch) : [];
        const tile = { branch, folded, parent, row, left, width, narrowCount: 0, narrowWidth: 0 };
        (rows[row] ??= []).push(tile);
        return tile;
    };

    const onPath = follow(root, zoomPath);
    const inward = (/** @type {Tile} */ tile) => childrenOf(tile).find(child => onPath.has(child));
    let zoomed = place(root, null, 0, 1);
    for (let next = inward(zoomed); next; next = inward(zoomed)) zoomed = place(next, zoomed, 0, 1);

    for (let row = zoomed.row; row < rows.length; row++) {
        for (const tile of rows[row]) {
            let left = tile.left;
            for (const child of childrenOf(tile)) {
                const width = child.weight / zoomed.branch.weight;
                if (width >= narrowest) {
                    place(child, tile, left, width);
                    left += width;
                } else {
                    tile.narrowCount++;
                    tile.narrowWidth += width;
                }
            }
        }
    }
    return { rows, zoomed };
}
