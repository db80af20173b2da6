// Gives elements the colours of frames. The style sheet darkens them for the dark theme.
import { make } from "./dom.js";

/**
 * @param {HTMLElement} element
 * @param {import("./profile.js").Colour} colour
 */
export function paint(element, [hue, saturation, lightness]) {
    element.classList.add("painted");
    element.style.cssText += `--h:${hue};--s:${saturation}%;--l:${lightness}%`;
    return element;
}

/**
 * The mark of a function's kind of code, for a function whose inlined copies count as part of it.
 * @param {import("./profile.js").Profile} profile
 * @param {number} owner
 */
export function functionMark({ about, labels }, owner) {
    const name = labels[owner].family === "inlined" ? "native" : labels[owner].family;
    const mark = make("span", "mark");
    mark.title = name;
    return paint(mark, about.families.find(family => family.name === name)?.colour ?? labels[owner].colour);
}
