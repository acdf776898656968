//! Where a process that was started as a zygote, a cell or a confined command leaves `main`.

use crate::role::Role;
use crate::{cell, confined_command};

/// Takes over the process if it was started as one of those. Call it before any thread starts.
pub fn serve_if_cell() {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if let [role, access, program, rest @ ..] = arguments.as_slice()
        && role == confined_command::ARGUMENT
    {
        confined_command::execute(access, program, rest)
    }
    if let Some((role, profile)) = Role::from_arguments(&arguments) {
        cell::run(role, profile)
    }
}
