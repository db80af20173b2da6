// Weights as text, with the same digits as measure.c gives `snag report`.

/** @typedef {import("./profile.js").Description} Description */

/** @param {{kind: Description["kind"]}} profile */
export function weighsTime({ kind }) {
    return kind === "off-cpu" || kind === "wall";
}

/** @param {number} ns */
export function durationText(ns) {
    let digits = ns, dropped = 0;
    for (; digits >= 1000 && dropped < 9; dropped++)
        digits = Math.floor(digits / 10) + Number(digits < 10000 && digits % 10 >= 5);
    const unit = Math.ceil(dropped / 3), decimals = unit * 3 - dropped;
    return `${(digits / 10 ** decimals).toFixed(decimals)} ${["ns", "us", "ms", "s"][unit]}`;
}

/** @param {number} bytes */
function sizeText(bytes) {
    let size = bytes, unit = 0;
    for (; size >= 999.5; unit++) size /= 1024;
    const decimals = !unit || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2;
    return `${size.toFixed(decimals)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB", "ZiB", "YiB"][unit]}`;
}

/**
 * @param {Description} profile
 * @param {number} weight
 */
export function amountText(profile, weight) {
    if (weight && weighsTime(profile)) return durationText(weight);
    return weight && profile.kind === "heap" ? sizeText(weight) : `${weight}`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percentText(part, whole) {
    const percent = whole ? (100 * part) / whole : 0;
    // printf takes an exact half to the even digit, and toFixed() takes it up.
    const isHalfAboveEven = Number.isInteger(percent * 8) && (percent * 8) % 4 === 1;
    return `${(isHalfAboveEven ? percent - 0.005 : percent).toFixed(2)}%`;
}
