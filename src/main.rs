#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `abandoned_page_purge` and `abandoned_reclaim_on_free` in mimalloc 2, which its Rust binding does not name.
const REUSE_MEMORY_OF_ENDED_THREADS: [libmimalloc_sys::mi_option_t; 2] = [12, 26];

fn main() -> std::process::ExitCode {
    // Tables outlive the threads that built them. Without this, a daemon's memory would only ever grow.
    for option in REUSE_MEMORY_OF_ENDED_THREADS {
        // SAFETY: options must be set while no other thread allocates, and none has been started.
        unsafe { libmimalloc_sys::mi_option_set_enabled(option, true) };
    }
    retryscope::cli::main()
}
