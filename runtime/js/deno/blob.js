// `ext:core/ops` for `Blob`. A part's id is its bytes, so they count against the memory limit.

import { bytesOf } from "../native.js";

/** @typedef {{ bytes: Uint8Array }} Part */

/** @param {ArrayBufferView} data @returns {Part} */
export const op_blob_create_part = (data) => ({ bytes: bytesOf(data).slice() });

/** @param {Part} part @param {{ start: number, len: number }} range @returns {Part} */
export const op_blob_slice_part = ({ bytes }, { start, len }) => ({
  bytes: bytes.subarray(start, start + len),
});

/** @param {Part} part */
export const op_blob_read_part = async ({ bytes }) => bytes.slice();

export function op_blob_remove_part() {}

export function op_blob_create_object_url() {
  throw new TypeError("Nothing here could open an object URL. Use the Blob itself.");
}

export function op_blob_revoke_object_url() {}

export const op_blob_from_object_url = () => null;
