const { configs } = require("@eslint/js");

module.exports = [
    configs.recommended,
    {
        rules: {
            "eqeqeq": "error",
            "max-len": ["error", 120],
            "no-shadow": "error",
            "no-var": "error",
            "prefer-const": "error",
            "semi": "error",
        },
    },
    {
        files: ["tests/**"],
        languageOptions: {
            sourceType: "commonjs",
            globals: { Buffer: false, console: false, process: false, setTimeout: false },
        },
    },
    {
        files: ["user/**"],
        rules: {
            // tsc knows what a browser defines.
            "no-undef": "off",
            // Names from a target must stay text.
            "no-restricted-properties": ["error", ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map(
                property => ({ property }))],
        },
    },
];
