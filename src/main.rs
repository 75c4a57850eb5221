// The work is waiting on two APIs: more threads would only cost memory on a large node.
#[tokio::main(worker_threads = 2)]
async fn main() -> std::process::ExitCode {
    gar_operator::cli::main().await
}
