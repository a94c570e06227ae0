fn main() -> std::process::ExitCode {
    nesmik_trace::cli::main()
}
