import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/target/"] },
  js.configs.recommended,
  { files: ["interop/**"], languageOptions: { globals: globals.node } },
  { files: ["console/src/**", "interop/console/**"], languageOptions: { globals: globals.browser } },
];
