// The flame graph: drawing its rows as they come into view, zooming, and moving through it by keys.
import { amountText, percentText } from "./amounts.js";
import { byId, make } from "./dom.js";
import { layOut, pathOf } from "./flame_layout.js";
import { paint } from "./paint.js";

/**
 * @typedef {import("./branch.js").Branch} Branch
 * @typedef {import("./flame_layout.js").Tile} Tile
 */

const ROW_PIXELS = 19, NARROWEST_PIXELS = 2, NARROWEST_NAMED_PIXELS = 24, SPARE_ROWS = 8;

export class FlameGraph {
    /**
     * @param {Branch} root
     * @param {(owner: number) => void} onSelect
     */
    constructor(root, onSelect) {
        this.root = root;
        this.profile = root.growth.weights.profile;
        this.onSelect = onSelect;
        this.view = byId("flame", HTMLElement);
        this.sheet = byId("flame-rows", HTMLElement);
        /** @type {number[]} */
        this.zoomPath = [];
        this.isUnfolded = this.profile.about.allFrames;
        /** @type {boolean[] | null} By label; null without a search. */
        this.isMatch = null;
        this.selected = -1;
        /** @type {Map<unknown, Tile>} */
        this.tileOf = new Map();
        /** @type {Set<number>} */
        this.drawnRows = new Set();
        this.pixels = 0;
        this.layout = this.arrange();
        this.cursor = this.layout.zoomed;

        this.view.addEventListener("scroll", () => this.drawRowsInView());
        this.view.addEventListener("keydown", event => this.takeKey(event));
        // Not "mouseover", which a resting pointer sends at each redraw, and which would hide what the keys chose.
        this.sheet.addEventListener("mousemove", event => this.describe(this.tileOf.get(event.target) ?? this.cursor));
        this.sheet.addEventListener("mouseleave", () => this.describe(this.cursor));
        this.sheet.addEventListener("click", event => {
            const tile = this.tileOf.get(event.target);
            if (tile) this.open(tile);
        });
        new ResizeObserver(() => {
            if (this.sheet.clientWidth === this.pixels) this.drawRowsInView();
            else this.update();
        }).observe(this.view);
    }

    arrange() {
        this.pixels = this.sheet.clientWidth;
        const folds = !this.isUnfolded && !this.root.growth.goesToCallers;
        return layOut(this.root, { zoomPath: this.zoomPath, folds, narrowest: NARROWEST_PIXELS / (this.pixels || 1) });
    }

    /** @param {Branch} root */
    show(root) {
        if (root.growth.goesToCallers !== this.root.growth.goesToCallers) this.zoomPath = [];
        this.root = root;
        this.update();
    }

    /**
     * @param {boolean[] | null} isMatch
     * @param {number} selected a label's owner, or -1
     */
    mark(isMatch, selected) {
        this.isMatch = isMatch;
        this.selected = selected;
        this.redraw();
    }

    /** @returns {boolean} whether there was anything to reset */
    reset() {
        const wasChanged = this.layout.zoomed.row > 0 || this.isUnfolded !== this.profile.about.allFrames;
        this.zoomPath = [];
        this.isUnfolded = this.profile.about.allFrames;
        this.update();
        if (wasChanged) this.view.scrollTop = 0;
        return wasChanged;
    }

    update() {
        this.layout = this.arrange();
        this.cursor = this.layout.zoomed;
        this.sheet.style.height = `${this.layout.rows.length * ROW_PIXELS}px`;
        this.redraw();
    }

    redraw() {
        this.sheet.replaceChildren();
        this.tileOf.clear();
        this.drawnRows.clear();
        this.drawRowsInView();
        this.describe(this.cursor);
    }

    drawRowsInView() {
        const { scrollTop, clientHeight } = this.view, { rows } = this.layout;
        const first = Math.max(0, Math.floor(scrollTop / ROW_PIXELS) - SPARE_ROWS);
        const end = Math.min(rows.length, Math.ceil((scrollTop + clientHeight) / ROW_PIXELS) + SPARE_ROWS);
        for (let row = first; row < end; row++) {
            if (this.drawnRows.has(row)) continue;
            this.drawnRows.add(row);
            for (const tile of rows[row]) this.draw(tile);
        }
    }

    /** @param {Tile} tile */
    nameOf({ branch, folded }) {
        const { labels } = this.profile, { name } = labels[branch.label];
        if (!folded.length) return name;
        return `${folded.length} frames: ${name} … ${labels[folded[folded.length - 1].label].name}`;
    }

    /** @param {Tile} tile */
    draw(tile) {
        const { branch, folded } = tile, label = this.profile.labels[branch.label], { isMatch } = this;
        const box = make("div", "frame", tile.width * this.pixels >= NARROWEST_NAMED_PIXELS ? this.nameOf(tile) : "");
        box.style.cssText = `top:${tile.row * ROW_PIXELS}px;left:${100 * tile.left}%;width:${100 * tile.width}%`;
        if (folded.length) box.classList.add("fold");
        else paint(box, label.colour);
        if (isMatch) box.classList.add([branch, ...folded].some(one => isMatch[one.label]) ? "match" : "miss");
        box.classList.toggle("caller", tile.row < this.layout.zoomed.row);
        box.classList.toggle("selected", !folded.length && label.owner === this.selected);
        box.classList.toggle("cursor", tile === this.cursor);
        this.tileOf.set(box, tile);
        this.sheet.append(box);
        if (tile.narrowWidth * this.pixels >= NARROWEST_PIXELS) this.drawNarrowChildren(tile);
    }

    /** @param {Tile} tile */
    drawNarrowChildren(tile) {
        const last = this.layout.rows[tile.row + 1]?.findLast(child => child.parent === tile);
        const left = last ? last.left + last.width : tile.left, top = (tile.row + 1) * ROW_PIXELS;
        const box = make("div", "narrow");
        box.style.cssText = `top:${top}px;left:${100 * left}%;width:${100 * tile.narrowWidth}%`;
        box.title = `${tile.narrowCount} frames that are too narrow to show; zoom in to see them`;
        this.sheet.append(box);
    }

    /** @param {Tile} tile */
    describe(tile) {
        const { about, labels } = this.profile, { weight, label } = tile.branch, { module, family } = labels[label];
        const figures = `${amountText(about, weight)} ${about.unit}, ${percentText(weight, this.root.weight)}`;
        const isInlined = family === "inlined" && !this.root.growth.mergesCopies;
        const where = tile.folded.length ? "click to unfold" : module && `${isInlined ? "inlined, " : ""}in ${module}`;
        byId("details", HTMLElement).replaceChildren(
            make("span", "name", this.nameOf(tile)), " ", make("b", "", figures), " ", make("span", "faint", where));
    }

    /** @param {Tile} tile */
    open(tile) {
        const { family, owner } = this.profile.labels[tile.branch.label];
        if (tile.folded.length) this.isUnfolded = true;
        else this.zoomPath = pathOf(tile);
        this.update();
        if (!tile.folded.length && family !== "thread") this.onSelect(owner);
    }

    /** @param {Tile | null | undefined} tile */
    moveCursor(tile) {
        if (!tile) return;
        this.cursor = tile;
        const top = tile.row * ROW_PIXELS, lowest = top + 2 * ROW_PIXELS - this.view.clientHeight;
        this.view.scrollTop = Math.min(top, Math.max(this.view.scrollTop, lowest));
        this.redraw();
    }

    /** @param {KeyboardEvent} event */
    takeKey(event) {
        const { cursor, layout: { rows } } = this, column = rows[cursor.row].indexOf(cursor);
        /** @type {Record<string, (() => void) | undefined>} */
        const actions = {
            ArrowUp: () => this.moveCursor(cursor.parent),
            ArrowDown: () => this.moveCursor(rows[cursor.row + 1]?.find(tile => tile.parent === cursor)),
            ArrowLeft: () => this.moveCursor(rows[cursor.row][column - 1]),
            ArrowRight: () => this.moveCursor(rows[cursor.row][column + 1]),
            Enter: () => this.open(cursor),
        };
        const action = actions[event.key];
        if (!action || event.altKey) return;
        event.preventDefault();
        action();
    }
}
