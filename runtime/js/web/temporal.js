// `Temporal`. Only some builds of V8 have their own, so it is never used.

import { Intl as extended } from "temporal-polyfill/full/implementation";

export { Temporal, toTemporalInstant } from "temporal-polyfill/full/implementation";

Intl.DateTimeFormat = extended.DateTimeFormat;
