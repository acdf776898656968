fn main() -> std::process::ExitCode {
    runcell_runtime::serve_if_cell();
    runcell_sdk::sources::mcp::serve_if_keeper();
    runcell_platform::serve_if_database_keeper();
    runcell::cli::main()
}
