// `ext:core/ops` for most of Deno's web APIs. These are the crate's own, from src/cell/ops.rs.

import { ops } from "../native.js";

export const {
  op_base64_atob,
  op_base64_btoa,
  op_base64_decode,
  op_base64_decode_into,
  op_base64_encode,
  op_base64_encode_from_buffer,
  op_encoding_decode,
  op_encoding_decode_single,
  op_encoding_decode_utf8,
  op_encoding_encode_into,
  op_encoding_new_decoder,
  op_encoding_normalize_label,
  op_url_get_serialization,
  op_url_parse,
  op_url_parse_search_params,
  op_url_parse_with_base,
  op_url_reparse,
  op_url_stringify_search_params,
  op_urlpattern_parse,
  op_urlpattern_process_match_input,
  // These tie a stream to a file or a socket. They are imported but never called, and do not exist.
  op_read_all,
  op_readable_stream_resource_allocate,
  op_readable_stream_resource_allocate_sized,
  op_readable_stream_resource_await_close,
  op_readable_stream_resource_close,
  op_readable_stream_resource_get_sink,
  op_readable_stream_resource_write_buf,
  op_readable_stream_resource_write_error,
  op_readable_stream_resource_write_sync,
} = /** @type {Record<string, any>} */ (ops);
