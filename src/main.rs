#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// mimalloc's `purge_delay`, in milliseconds, which its Rust binding does not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

fn main() -> std::process::ExitCode {
    // Each stage frees what the one before filled. By default that stays resident for a second, and the peaks add up.
    // A command that ends soon is quicker if it can take some of it again.
    let delay = if std::env::args_os()
        .nth(1)
        .is_some_and(|command| command == "serve" || command == retryscope::daemon::http::WORKER_COMMAND)
    {
        10
    } else {
        100
    };
    // SAFETY: options must be set while no other thread allocates, and none has been started.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, delay) };
    retryscope::cli::main()
}
