// Zoom, search and the details line of a flame graph. Each frame is a <g> of a title, a rect and a text.
"use strict";
const CHARACTER_WIDTH = 7.3, PADDING = 3;
const byId = id => document.getElementById(id);
const frames = [...byId("frames").children].map(element => ({
    element,
    name: element.dataset.name,
    start: +element.dataset.start,
    weight: +element.dataset.weight,
    rect: element.children[1],
    label: element.children[2],
    y: +element.children[1].getAttribute("y"),
}));
const frameOf = new Map(frames.map(frame => [frame.element, frame]));
const root = frames[0];
let focused = root;

function fit(name, pixels) {
    const room = Math.floor((pixels - 2 * PADDING) / CHARACTER_WIDTH);
    if (room < 3) return "";
    const characters = [...name];
    return characters.length <= room ? name : characters.slice(0, room - 1).join("") + "\u2026";
}

function zoom(target) {
    focused = target;
    const pixels = document.documentElement.getBoundingClientRect().width * 0.98;
    const whole = target.weight || 1, end = target.start + whole;
    for (const frame of frames) {
        const from = Math.max(frame.start, target.start), to = Math.min(frame.start + frame.weight, end);
        const share = frame === target ? 1 : (to - from) / whole;
        frame.element.classList.toggle("hidden", share <= 0);
        if (share <= 0) continue;
        frame.element.classList.toggle("caller", Math.abs(frame.y - root.y) < Math.abs(target.y - root.y));
        const x = 100 * (from - target.start) / whole + "%";
        frame.rect.setAttribute("x", x);
        frame.rect.setAttribute("width", 100 * share + "%");
        frame.label.setAttribute("x", x);
        frame.label.textContent = fit(frame.name, share * pixels);
    }
    byId("reset").classList.toggle("hidden", target === root);
}

// Names are full of brackets and stars, so the text matches as it is, and also as a regular expression if it is one.
function matcher(text) {
    try {
        const expression = new RegExp(text);
        return name => name.includes(text) || expression.test(name);
    } catch {
        return name => name.includes(text);
    }
}

function search(text) {
    const matches = matcher(text);
    let covered = 0, coveredUpTo = 0;
    for (const frame of frames) {
        const isMatch = text !== "" && frame !== root && matches(frame.name);
        frame.element.classList.toggle("match", isMatch);
        // Callers come before their callees, so a match inside another is not counted again.
        if (isMatch && frame.start >= coveredUpTo) {
            covered += frame.weight;
            coveredUpTo = frame.start + frame.weight;
        }
    }
    byId("matched").textContent = text ? `${(100 * covered / (root.weight || 1)).toFixed(2)}% match` : "";
}

const input = document.createElementNS("http://www.w3.org/1999/xhtml", "input");
input.placeholder = "Search (/)";
input.addEventListener("input", () => search(input.value));
byId("search").append(input);

const frameAt = event => frameOf.get(event.target.parentNode);
byId("frames").addEventListener("click", event => frameAt(event) && zoom(frameAt(event)));
byId("frames").addEventListener("mouseover", event => {
    byId("details").textContent = frameAt(event)?.element.firstChild.textContent ?? "";
});
byId("reset").addEventListener("click", () => zoom(root));
window.addEventListener("resize", () => zoom(focused));
window.addEventListener("keydown", event => {
    if (event.key === "Escape") {
        search(input.value = "");
        zoom(root);
    } else if (event.ctrlKey || event.metaKey ? event.key === "f" : event.key === "/" && event.target !== input) {
        event.preventDefault();
        input.focus();
    }
});

// A deep graph is taller than the window: keep the heading and the details in view.
function followScroll() {
    const below = Math.min(0, window.scrollY + window.innerHeight - document.documentElement.height.baseVal.value);
    byId("heading").setAttribute("transform", `translate(0 ${window.scrollY})`);
    byId("footer").setAttribute("transform", `translate(0 ${below})`);
}
window.addEventListener("scroll", followScroll);
window.addEventListener("resize", followScroll);

document.documentElement.setAttribute("width", "100%");
zoom(root);
followScroll();
