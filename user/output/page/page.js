// Starts the page, holds what has been chosen, and passes each change on to the views.
import { amountText, percentText } from "./amounts.js";
import { wholeTree } from "./branch.js";
import { byId } from "./dom.js";
import { FlameGraph } from "./flame.js";
import { showHeading } from "./heading.js";
import { readProfile } from "./profile.js";
import { showRelatives } from "./relatives.js";
import { matcher } from "./search.js";
import { FunctionTable } from "./table.js";
import { Timeline } from "./timeline.js";
import { framesUnderMatches, matchedWeight, weigh } from "./weights.js";

class Page {
    /** @param {import("./profile.js").Profile} profile */
    constructor(profile) {
        this.profile = profile;
        /** @type {import("./weights.js").Choice} */
        this.choice = { span: null, threads: new Set(), showsKernel: true };
        this.isInverted = profile.about.isInverted;
        this.selected = -1;
        /** @type {{byLabel: boolean[], byFrame: Uint8Array} | null} */
        this.matches = null;
        this.searchBox = byId("search", HTMLInputElement);
        this.weights = weigh(profile, this.choice);
        this.everything = this.weights.whole;

        showHeading(profile);
        this.timeline = new Timeline(profile, this.choice, () => this.reweigh());
        this.flame = new FlameGraph(wholeTree(this.weights, this.isInverted), owner => this.select(owner));
        this.table = new FunctionTable(this.weights, owner => this.select(owner));
        this.table.show(this.weights, null);
        this.flame.update();
        this.showFigures();
        this.listen();
    }

    listen() {
        const actions = {
            invert: () => {
                this.isInverted = !this.isInverted;
                this.flame.show(wholeTree(this.weights, this.isInverted));
                this.showFigures();
            },
            kernel: () => {
                this.choice.showsKernel = !this.choice.showsKernel;
                this.reweigh();
            },
            enlarge: () => {
                byId("enlarge", HTMLElement).ariaPressed = `${document.body.classList.toggle("enlarged")}`;
            },
            theme: () => this.setDark(!document.documentElement.classList.contains("dark")),
            help: () => byId("keys", HTMLDialogElement).showModal(),
        };
        for (const [id, action] of Object.entries(actions)) byId(id, HTMLElement).addEventListener("click", action);
        this.searchBox.addEventListener("input", () => this.search());
        window.addEventListener("keydown", event => this.takeKey(event));
        prefersDark.addEventListener("change", () => this.setDark(prefersDark.matches));
    }

    /** @param {boolean} isDark */
    setDark(isDark) {
        document.documentElement.classList.toggle("dark", isDark);
        this.timeline.draw();
    }

    reweigh() {
        this.weights = weigh(this.profile, this.choice);
        this.flame.show(wholeTree(this.weights, this.isInverted));
        this.table.show(this.weights, this.matches?.byLabel ?? null);
        showRelatives(this.weights, this.selected, owner => this.select(owner));
        this.showFigures();
    }

    /** @param {number} owner or -1 for none */
    select(owner) {
        this.selected = owner;
        this.table.select(owner);
        this.flame.mark(this.matches?.byLabel ?? null, owner);
        showRelatives(this.weights, owner, other => this.select(other));
    }

    search() {
        const matches = matcher(this.searchBox.value, this.profile.labels.map(({ name }) => name));
        const byLabel = this.profile.labels.map(({ name, family }) => family !== "thread" && matches(name));
        this.matches = this.searchBox.value ? { byLabel, byFrame: framesUnderMatches(this.profile, byLabel) } : null;
        this.flame.mark(this.matches?.byLabel ?? null, this.selected);
        this.table.show(this.weights, this.matches?.byLabel ?? null);
        this.timeline.mark(this.matches?.byFrame ?? null);
        this.showFigures();
    }

    showFigures() {
        const { about } = this.profile, { whole } = this.weights;
        const ofAll = whole === this.everything ? "" : ` of ${amountText(about, this.everything)}`;
        byId("amount", HTMLElement).textContent = `${amountText(about, whole)}${ofAll} ${about.unit}`;
        byId("matched", HTMLElement).textContent =
            this.matches ? `${percentText(matchedWeight(this.weights, this.matches.byFrame), whole)} match` : "";
        byId("invert", HTMLElement).ariaPressed = `${this.isInverted}`;
        byId("kernel", HTMLElement).ariaPressed = `${this.choice.showsKernel}`;
    }

    /** Each Escape takes back one thing: the search, the zoom, the selection, and last the span and threads. */
    stepBack() {
        if (this.searchBox.value || document.activeElement === this.searchBox) {
            this.searchBox.value = "";
            this.search();
            byId("flame", HTMLElement).focus();
        } else if (!this.flame.reset()) {
            if (this.selected >= 0) this.select(-1);
            else this.timeline.reset();
        }
    }

    /** @param {KeyboardEvent} event */
    takeKey(event) {
        if (event.ctrlKey || event.metaKey || event.altKey || byId("keys", HTMLDialogElement).open) return;
        const isTyping = event.target instanceof HTMLInputElement;
        const shortcuts = [...document.querySelectorAll("[aria-keyshortcuts]")];
        const target = shortcuts.find(one => one.ariaKeyShortcuts === event.key);
        if (event.key === "Escape") {
            this.stepBack();
        } else if (event.key === "Enter" && event.target === this.searchBox) {
            this.select(this.table.order[0] ?? -1);
            byId("functions", HTMLElement).focus();
        } else if (!isTyping && target instanceof HTMLButtonElement) {
            target.click();
        } else if (!isTyping && target instanceof HTMLElement) {
            target.focus();
        } else {
            return;
        }
        event.preventDefault();
    }
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
document.documentElement.classList.toggle("dark", prefersDark.matches);
readProfile().then(profile => {
    document.body.classList.remove("loading");
    return new Page(profile);
}).catch(error => {
    document.body.classList.add("loading");
    byId("status", HTMLElement).textContent = `This profile cannot be shown: ${error}`;
});
