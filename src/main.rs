use std::process::ExitCode;

fn main() -> ExitCode {
    #[cfg(target_env = "gnu")]
    keep_name_lookups_built_in();
    calico_charm::cli::main()
}

/// The shipped binary has its own copy of glibc, which would crash on loading the name service
/// modules of the machine's. These two it has built in.
#[cfg(target_env = "gnu")]
fn keep_name_lookups_built_in() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // SAFETY: both arguments are static C strings, and no other thread exists yet.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}
