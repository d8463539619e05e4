//! Hints to the processor and the system about what is to come. They change nothing that the program can see.

/// Asks the processor to fetch `items[index]`, so that work can go on while it comes. Any index is harmless.
#[inline(always)]
pub fn prefetch<T>(items: &[T], index: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing that the program can see and cannot fault, and every x86-64 has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch(items.as_ptr().wrapping_add(index).cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (items, index);
}

/// Has the system map an empty page's memory in one call, which is quicker than a fault for every 4 KiB.
pub fn prefault(page: &mut bytes::BytesMut) {
    let room = page.spare_capacity_mut();
    #[cfg(target_os = "linux")]
    if let offset = room.as_ptr().align_offset(4096)
        && let Some(aligned) = room.get_mut(offset..).filter(|aligned| aligned.len() > 4096)
    {
        // SAFETY: the range is the page's own, and its contents stay as they are. A kernel that declines does no harm.
        unsafe { libc::madvise(aligned.as_mut_ptr().cast(), aligned.len(), libc::MADV_POPULATE_WRITE) };
    }
    let _ = room;
}

/// Lets a pipe hold more than its usual 64 KiB, so that its two ends wait less for each other. Anything else stays as it is.
pub fn widen(pipe: &impl std::os::fd::AsRawFd) {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and this command reads no memory.
    unsafe {
        libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, 1 << 20);
    }
    let _ = pipe;
}
