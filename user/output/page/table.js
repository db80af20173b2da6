// The table of functions. It grows as it is scrolled, since a profile can have a hundred thousand.
import { amountText, percentText } from "./amounts.js";
import { byId, make } from "./dom.js";
import { functionMark } from "./paint.js";

/** @typedef {import("./weights.js").Weights} Weights */

const ROWS_AT_A_TIME = 100;

export class FunctionTable {
    /**
     * @param {Weights} weights
     * @param {(owner: number) => void} onSelect
     */
    constructor(weights, onSelect) {
        this.weights = weights;
        this.onSelect = onSelect;
        this.view = byId("functions", HTMLElement);
        this.body = byId("function-rows", HTMLTableSectionElement);
        this.column = "self";
        this.isReversed = false;
        this.selected = -1;
        /** @type {boolean[] | null} */
        this.isMatch = null;
        /** @type {number[]} The functions, as they are listed. */
        this.order = [];

        for (const button of this.view.querySelectorAll("button"))
            button.addEventListener("click", () => this.sortBy(button.value));
        this.view.addEventListener("keydown", event => this.takeKey(event));
        this.view.addEventListener("scroll", () => {
            if (this.view.scrollTop + 2 * this.view.clientHeight > this.view.scrollHeight) this.grow();
        });
    }

    /**
     * @param {Weights} weights
     * @param {boolean[] | null} isMatch by label; null without a search
     */
    show(weights, isMatch) {
        this.weights = weights;
        this.isMatch = isMatch;
        const { labels } = weights.profile;
        const isListed = (/** @type {number} */ owner) =>
            weights.functionTotal[owner] > 0 && labels[owner].family !== "thread" && (!isMatch || isMatch[owner]);
        this.order = [...labels.keys()].filter(isListed).sort(this.comparison());
        if (this.isReversed) this.order.reverse();
        for (const button of this.view.querySelectorAll("button")) {
            const rises = ["name", "module"].includes(this.column) !== this.isReversed;
            const direction = rises ? "ascending" : "descending";
            button.parentElement?.setAttribute("aria-sort", button.value === this.column ? direction : "none");
        }
        byId("no-functions", HTMLElement).hidden = this.order.length > 0;
        this.body.replaceChildren();
        this.view.scrollTop = 0;
        this.grow();
    }

    /** @returns {(a: number, b: number) => number} */
    comparison() {
        const { functionSelf: self, functionTotal: total, profile: { labels } } = this.weights;
        /** @type {(field: "name" | "module", a: number, b: number) => number} */
        const byText = (field, a, b) =>
            Number(labels[a][field] > labels[b][field]) - Number(labels[a][field] < labels[b][field]);
        if (this.column === "name") return (a, b) => byText("name", a, b);
        if (this.column === "module") return (a, b) => byText("module", a, b) || self[b] - self[a];
        const [first, second] = this.column === "total" ? [total, self] : [self, total];
        return (a, b) => first[b] - first[a] || second[b] - second[a] || byText("name", a, b);
    }

    /** @param {string} column */
    sortBy(column) {
        this.isReversed = column === this.column && !this.isReversed;
        this.column = column;
        this.show(this.weights, this.isMatch);
    }

    grow() {
        const shown = this.body.rows.length;
        this.body.append(...this.order.slice(shown, shown + ROWS_AT_A_TIME).map(owner => this.rowOf(owner)));
    }

    /** @param {number} owner */
    rowOf(owner) {
        const { profile, whole, functionSelf, functionTotal } = this.weights, { name, module } = profile.labels[owner];
        const figures = [functionSelf[owner], functionTotal[owner]].flatMap(weight => {
            const percent = percentText(weight, whole), share = make("td", "figure share", percent);
            share.style.setProperty("--share", percent);
            return [share, make("td", "figure", amountText(profile.about, weight))];
        });
        const row = make("tr", owner === this.selected ? "selected" : "", ...figures,
            make("td", "name", functionMark(profile, owner), name), make("td", "faint", module || "-"));
        row.title = name;
        row.addEventListener("click", () => this.onSelect(owner));
        return row;
    }

    /** @param {number} owner */
    select(owner) {
        this.selected = owner;
        this.body.querySelector(".selected")?.classList.remove("selected");
        const row = this.body.rows.item(this.order.indexOf(owner));
        row?.classList.add("selected");
        row?.scrollIntoView({ block: "nearest" });
    }

    /** @param {KeyboardEvent} event */
    takeKey(event) {
        if (event.key !== "ArrowDown" && event.key !== "ArrowUp") return;
        event.preventDefault();
        const next = Math.max(0, this.order.indexOf(this.selected) + (event.key === "ArrowDown" ? 1 : -1));
        if (next === this.body.rows.length) this.grow();
        if (next < this.order.length) this.onSelect(this.order[next]);
    }
}
