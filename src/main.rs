// One thread is enough, since the work is mostly waiting on two APIs. Each further thread would have a heap of its own.
#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    gar_operator::cli::main().await
}
