// The work is waiting on two APIs, and each further thread would have a heap of its own.
#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    gar_operator::cli::main().await
}
