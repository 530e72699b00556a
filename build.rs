//! Compiles and binds the C shim, and tells the crate which features its nginx has.

use std::env;
use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    let known = env::var("DEP_NGINX_FEATURES_CHECK")?;
    println!("cargo::rustc-check-cfg=cfg(ngx_feature, values({known}))");
    for feature in env::var("DEP_NGINX_FEATURES")?.split(',') {
        println!("cargo::rustc-cfg=ngx_feature=\"{feature}\"");
    }

    let includes: Vec<PathBuf> = env::split_paths(&env::var("DEP_NGINX_INCLUDE")?).collect();
    // A macro of --with-cc-opt can change nginx's structures. nginx-sys 0.5.0 files them under this key.
    let macros = env::var("DEP_NGINX_METADATA")?.replacen("cflags=", " ", 1);
    let macros: Vec<_> = macros.split(" -D").skip(1).map(|it| format!("-D{it}")).collect();

    println!("cargo::rerun-if-changed=src/nginx/shim.c");
    println!("cargo::rerun-if-changed=src/nginx/shim.h");

    cc::Build::new()
        .file("src/nginx/shim.c")
        .includes(&includes)
        .flags(&macros)
        .flag("-Wno-unused-parameter")
        .try_compile("shim")?;

    // Only what nginx-sys lacks is generated; every other type is taken from it.
    bindgen::builder()
        .header("src/nginx/shim.h")
        .clang_args(includes.iter().map(|path| format!("-I{}", path.display())))
        .clang_args(&macros)
        .allowlist_function("ngx_shim_.*")
        .allowlist_recursively(false)
        .rust_edition(bindgen::RustEdition::Edition2024)
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("shim.rs"))?;

    Ok(())
}
