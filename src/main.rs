fn main() -> std::process::ExitCode {
    runcell_runtime::serve_if_cell();
    runcell::cli::main()
}
