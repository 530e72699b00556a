# shellcheck shell=sh disable=SC2016,SC2154 # nginx's configure and ./config set the variables
#
# The rule names its sources, so that "sudo make install" after "make" has no need of cargo.

ngx_fanout_sources=$(find "$ngx_addon_dir/src" "$ngx_addon_dir/templates" -type f | tr '\n' ' ')

# For musl Rust links statically by default, and bindgen then cannot load libclang.
case $(rustc -vV) in
*-musl*) ngx_fanout_env='RUSTFLAGS="$$RUSTFLAGS -C target-feature=-crt-static"' ;;
*) ngx_fanout_env= ;;
esac

cat <<END >>"$NGX_MAKEFILE"

$ngx_fanout_library:	\$(CORE_DEPS) \$(HTTP_DEPS) $NGX_MAKEFILE \\
	$ngx_addon_dir/Cargo.toml $ngx_addon_dir/Cargo.lock $ngx_addon_dir/build.rs \\
	$ngx_fanout_sources
	NGINX_SOURCE_DIR="$PWD" NGINX_BUILD_DIR="$(cd "$NGX_OBJS" && pwd)" \\
	$ngx_fanout_env cargo rustc --locked --release --lib --crate-type staticlib --no-default-features \\
		--manifest-path $ngx_addon_dir/Cargo.toml --target-dir $ngx_fanout_target
	cp $ngx_fanout_target/release/libngx_http_fanout_module.a $ngx_fanout_library

END
