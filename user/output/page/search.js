// What a search matches.

/**
 * Names are full of brackets and stars, so the text matches as it is, and also as a regular expression if it is one.
 * Case counts only if the text has a capital. Empty text matches nothing.
 * @param {string} text
 * @returns {(name: string) => boolean}
 */
export function matcher(text) {
    if (!text) return () => false;
    const ignoresCase = text === text.toLowerCase();
    const contains = (/** @type {string} */ name) => (ignoresCase ? name.toLowerCase() : name).includes(text);
    try {
        const expression = new RegExp(text, ignoresCase ? "i" : "");
        return name => contains(name) || expression.test(name);
    } catch {
        return contains;
    }
}
