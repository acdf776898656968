//! The native functions behind WebCrypto and `node:crypto`. The mathematics is RustCrypto's.

mod cipher;
mod ec;
mod hash;
mod key;
mod okp;
mod parts;
mod rsa;

use deno_core::OpDecl;

pub const OPS: &[OpDecl] = &[
    hash::op_hash_new(),
    hash::op_hash_update(),
    hash::op_hash_copy(),
    hash::op_hash_finish(),
    hash::op_derive(),
    hash::op_equal(),
    cipher::op_cipher_new(),
    cipher::op_cipher_update(),
    cipher::op_cipher_finish(),
    cipher::op_key_wrap(),
    key::op_key_generate(),
    key::op_key_complete(),
    key::op_key_from_point(),
    key::op_key_decode(),
    key::op_key_encode(),
    key::op_sign(),
    key::op_verify(),
    key::op_agree(),
    key::op_rsa_crypt(),
];
