// What the page says about the profile as a whole: its title, its kind, what it lacks, and the legend.
import { durationText } from "./amounts.js";
import { byId, make } from "./dom.js";
import { paint } from "./paint.js";

/** @typedef {import("./profile.js").Description} Description */

/** @param {Description} about */
function kindText({ kind, unit, periodNs }) {
    const rate = periodNs ? `, a sample each ${durationText(periodNs)}` : "";
    const texts = {
        "cpu": `CPU time${rate}`,
        "off-cpu": "Time spent waiting",
        "wall": "Time running and waiting",
        "heap": "Memory allocated and not freed",
        "calls": "Calls",
        "weight": `Calls, weighed by ${unit}`,
    };
    return texts[kind];
}

/** @param {Description} about */
function shortfalls({ lost, incomplete, troubles }) {
    const reasons = incomplete.filter(([, count]) => count);
    const sum = reasons.reduce((all, [, count]) => all + count, 0);
    const listed = (/** @type {[string, number][]} */ tallies) => tallies.map(([what, count]) => `${what}: ${count}`);
    return [
        ...(lost ? [`${lost} lost`] : []),
        ...(sum ? [`incomplete stacks: ${sum} (${listed(reasons).join(", ")})`] : []),
        ...listed(troubles.filter(([, count]) => count)),
    ];
}

/** @param {import("./profile.js").Profile} profile */
export function showHeading({ about, labels }) {
    const title = about.title || "Profile", started = new Date(about.startedMs);
    document.title = byId("title", HTMLElement).textContent = byId("title", HTMLElement).title = title;
    const when = about.startedMs ? ` · ${started.toISOString().slice(0, 19).replace("T", " ")} UTC` : "";
    byId("kind", HTMLElement).textContent = kindText(about) + when;
    const notes = byId("shortfalls", HTMLElement);
    notes.textContent = notes.title = shortfalls(about).join(" · ");

    const present = new Set(labels.map(label => label.family));
    const families = about.families.filter(({ name }) => present.has(name) && name !== "thread");
    for (const { name, colour } of families)
        byId("legend", HTMLElement).append(make("span", "", paint(make("span", "mark"), colour), name));
    byId("kernel", HTMLButtonElement).disabled = !present.has("kernel");
}
