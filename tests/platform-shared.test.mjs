import { platformCases } from "./support/platform-cases.mjs";

await platformCases("shared");
