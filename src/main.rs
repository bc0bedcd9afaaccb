fn main() -> std::process::ExitCode {
    comgr_sandbox::cli::main()
}
