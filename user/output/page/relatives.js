// The callers and the callees of the selected function, as two trees that open level by level.
import { amountText, percentText } from "./amounts.js";
import { relativesOf } from "./branch.js";
import { byId, make } from "./dom.js";
import { functionMark } from "./paint.js";

/**
 * @typedef {import("./branch.js").Branch} Branch
 * @typedef {(owner: number) => void} Selector
 */

const RELATIVES_AT_A_TIME = 50;

/** @param {Branch} branch */
function functionsAfter(branch) {
    const { labels } = branch.growth.weights.profile;
    return branch.children.filter(child => labels[child.label].family !== "thread");
}

/**
 * @param {Branch} branch
 * @param {number} depth
 * @param {Selector} onSelect
 */
function relativeItem(branch, depth, onSelect) {
    const { profile, whole } = branch.growth.weights, { name } = profile.labels[branch.label];
    const percent = percentText(branch.weight, whole), share = make("span", "figure share", percent);
    const opener = make("button", "opener"), link = make("button", "name", functionMark(profile, branch.label), name);
    const amount = make("span", "figure", amountText(profile.about, branch.weight));
    const item = make("li", "", make("div", "relative", share, amount, opener, link));
    share.style.setProperty("--share", percent);
    opener.style.setProperty("--depth", `${depth}`);
    opener.disabled = !functionsAfter(branch).length;
    opener.ariaLabel = `${branch.growth.goesToCallers ? "Callers" : "Callees"} of ${name}`;
    opener.ariaExpanded = "false";
    opener.addEventListener("click", () => {
        const opened = item.querySelector("ul");
        opener.ariaExpanded = `${!opened}`;
        if (opened) opened.remove();
        else item.append(relativeList(functionsAfter(branch), depth + 1, onSelect));
    });
    link.title = name;
    link.addEventListener("click", () => {
        onSelect(branch.label);
        // The button has gone with the old trees, and the keyboard's focus must not go with it.
        byId("relatives", HTMLElement).focus();
    });
    return item;
}

/**
 * @param {Branch[]} branches
 * @param {number} depth
 * @param {Selector} onSelect
 * @returns {HTMLElement}
 */
function relativeList(branches, depth, onSelect) {
    const items = branches.slice(0, RELATIVES_AT_A_TIME).map(branch => relativeItem(branch, depth, onSelect));
    const list = make("ul", "", ...items), rest = branches.slice(RELATIVES_AT_A_TIME);
    if (rest.length) {
        const more = make("button", "more", `${rest.length} more`), item = make("li", "", more);
        more.addEventListener("click", () => item.replaceWith(...relativeList(rest, depth, onSelect).children));
        list.append(item);
    }
    return list;
}

/**
 * @param {import("./weights.js").Weights} weights
 * @param {number} owner or -1 for none
 * @param {Selector} onSelect
 */
export function showRelatives(weights, owner, onSelect) {
    byId("relatives", HTMLElement).classList.toggle("unselected", owner < 0);
    if (owner < 0) return;
    const { profile, whole } = weights, { name, module, file } = profile.labels[owner];
    /** @param {number} weight */
    const figures = weight => `${amountText(profile.about, weight)} (${percentText(weight, whole)})`;
    byId("subject", HTMLElement).replaceChildren(functionMark(profile, owner), name);
    byId("subject", HTMLElement).title = name;
    byId("subject-figures", HTMLElement).textContent =
        `self ${figures(weights.functionSelf[owner])} · total ${figures(weights.functionTotal[owner])}`;
    byId("subject-place", HTMLElement).textContent = [module, file].filter(Boolean).join(" · ");
    for (const [id, root] of Object.entries(relativesOf(weights, owner))) {
        const branches = functionsAfter(root);
        const list = branches.length ? relativeList(branches, 0, onSelect) : make("p", "faint", "None");
        byId(id, HTMLElement).replaceChildren(list);
    }
}
