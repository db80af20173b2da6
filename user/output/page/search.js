// What a search matches.

/**
 * Names are full of brackets and stars, so the text is a regular expression only if none of `names` contains it.
 * Case counts only if the text has a capital. Empty text matches nothing.
 * @param {string} text
 * @param {string[]} names
 * @returns {(name: string) => boolean}
 */
export function matcher(text, names) {
    if (!text) return () => false;
    const ignoresCase = text === text.toLowerCase();
    const contains = (/** @type {string} */ name) => (ignoresCase ? name.toLowerCase() : name).includes(text);
    if (names.some(contains)) return contains;
    try {
        const expression = new RegExp(text, ignoresCase ? "i" : "");
        return name => expression.test(name);
    } catch {
        return contains;
    }
}
