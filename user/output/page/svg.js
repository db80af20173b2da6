// The script of the SVG: zoom, search, unfolding and the details line. A frame is a <g> of a title, a rect and a text.
import { byId } from "./dom.js";
import { matcher } from "./search.js";

// As in flame_graph.c.
const CHARACTER_WIDTH = 7.3, PADDING = 3, ROW_HEIGHT = 17, HEADING_HEIGHT = 58, FOOTER_HEIGHT = 28;

const picture = document.documentElement, graph = byId("frames", SVGElement);
const boxes = [...graph.children].map(element => {
    const [start, weight, row, depth] = (element.getAttribute("data-place") ?? "").split(" ").map(Number);
    const [title, rect, label] = element.children;
    const isFold = element.classList.contains("fold"), isTrunk = element.classList.contains("trunk");
    const name = element.getAttribute("data-name") ?? "";
    return { element, title, rect, label, name, start, weight, row, depth, isFold, isTrunk };
});
/** @typedef {typeof boxes[0]} Box */

/** @type {Map<unknown, Box>} */
const boxOf = new Map(boxes.map(box => [box.element, box]));
const root = boxes[0];
const input = /** @type {HTMLInputElement} */ (document.createElementNS("http://www.w3.org/1999/xhtml", "input"));
let focused = root, isUnfolded = false;

/**
 * @param {string} name
 * @param {number} pixels
 */
function fit(name, pixels) {
    const room = Math.floor((pixels - 2 * PADDING) / CHARACTER_WIDTH);
    if (room < 3) return "";
    const characters = [...name];
    return characters.length <= room ? name : characters.slice(0, room - 1).join("") + "\u2026";
}

// A deep graph is taller than the window: keep the heading and the details in view.
function followScroll() {
    const bottom = Math.min(window.scrollY + window.innerHeight, Number(picture.getAttribute("height")));
    byId("heading", SVGElement).setAttribute("transform", `translate(0 ${window.scrollY})`);
    byId("footer", SVGElement).setAttribute("transform", `translate(0 ${bottom - FOOTER_HEIGHT})`);
}

function arrangeRows() {
    const rowOf = (/** @type {Box} */ box) => (isUnfolded ? box.depth : box.row);
    const lastRow = boxes.reduce((last, box) => Math.max(last, rowOf(box)), 0);
    for (const box of boxes) {
        const y = (graph.dataset.hangs === "1" ? rowOf(box) : lastRow - rowOf(box)) * ROW_HEIGHT;
        box.rect.setAttribute("y", `${y}`);
        box.label.setAttribute("y", `${y + ROW_HEIGHT - 5}`);
    }
    const height = (lastRow + 1) * ROW_HEIGHT;
    graph.setAttribute("height", `${height}`);
    picture.setAttribute("height", `${HEADING_HEIGHT + height + FOOTER_HEIGHT}`);
    followScroll();
}

/** @param {Box} target */
function zoom(target) {
    focused = target;
    const pixels = picture.getBoundingClientRect().width * 0.98;
    const whole = target.weight || 1, end = target.start + whole;
    for (const box of boxes) {
        const from = Math.max(box.start, target.start), to = Math.min(box.start + box.weight, end);
        const share = box === target ? 1 : (to - from) / whole;
        const isHidden = share <= 0 || (isUnfolded ? box.isFold : box.isTrunk);
        box.element.classList.toggle("hidden", isHidden);
        if (isHidden) continue;
        box.element.classList.toggle("caller", box.depth < target.depth);
        const x = `${(100 * (from - target.start)) / whole}%`;
        box.rect.setAttribute("x", x);
        box.rect.setAttribute("width", `${100 * share}%`);
        box.label.setAttribute("x", x);
        box.label.textContent = fit(box.name, share * pixels);
    }
    byId("reset", SVGElement).classList.toggle("hidden", target === root && !isUnfolded);
}

/**
 * @param {Box} target
 * @param {boolean} unfolds
 */
function showGraph(target, unfolds) {
    isUnfolded = unfolds;
    arrangeRows();
    zoom(target);
}

function markMatches() {
    const matches = matcher(input.value, boxes.map(box => box.name));
    let covered = 0, coveredUpTo = 0, lastFold = root;
    for (const box of boxes) {
        const isMatch = box !== root && !box.isFold && matches(box.name);
        box.element.classList.toggle("match", isMatch);
        if (box.isFold) lastFold = box;
        if (isMatch && box.isTrunk) lastFold.element.classList.add("match");
        // Callers come before their callees, so a match inside another is not counted again.
        if (isMatch && box.start >= coveredUpTo) {
            covered += box.weight;
            coveredUpTo = box.start + box.weight;
        }
    }
    graph.classList.toggle("searching", input.value !== "");
    const percent = ((100 * covered) / (root.weight || 1)).toFixed(2);
    byId("matched", SVGElement).textContent = input.value ? `${percent}% match` : "";
}

/** @param {Event} event */
function boxAt(event) {
    return event.target instanceof Node ? boxOf.get(event.target.parentNode) : undefined;
}

input.placeholder = "Search (/)";
input.addEventListener("input", markMatches);
byId("search", SVGElement).append(input);
graph.addEventListener("click", event => {
    const box = boxAt(event);
    if (box?.isFold) showGraph(focused, true);
    else if (box) zoom(box);
});
graph.addEventListener("mouseover", event => {
    byId("details", SVGElement).textContent = boxAt(event)?.title.textContent ?? "";
});
byId("reset", SVGElement).addEventListener("click", () => showGraph(root, false));
window.addEventListener("keydown", event => {
    if (event.key === "Escape") {
        input.value = "";
        markMatches();
        showGraph(root, false);
    } else if (event.ctrlKey || event.metaKey ? event.key === "f" : event.key === "/" && event.target !== input) {
        event.preventDefault();
        input.focus();
    }
});
window.addEventListener("scroll", followScroll);
window.addEventListener("resize", () => showGraph(focused, isUnfolded));

picture.setAttribute("width", "100%");
showGraph(root, false);
