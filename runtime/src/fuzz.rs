//! What the fuzzer calls. Each takes any input, and panics only if it has found a fault.

use bytes::BytesMut;

use crate::frame::HEADER_BYTES;
use crate::{compile, supervise};

/// A snippet compiles, or is a syntax error.
pub fn snippet(source: &str) {
    let _ = compile::module(source);
    if let Err(fault) = compile::snippet(source) {
        assert_eq!(fault.code, "RUN_SYNTAX_ERROR");
    }
}

/// The frames that are read are exactly the bytes that were sent.
pub fn frames(sent: &[u8]) {
    let mut inbox = BytesMut::from(sent);
    let mut at = 0;
    while let Ok(Some((header, payload))) = supervise::take_frame(&mut inbox) {
        at += HEADER_BYTES;
        assert_eq!(payload, sent[at..][..header.length as usize]);
        at += payload.len();
    }
}
