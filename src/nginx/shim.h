/*
 * What nginx and OpenSSL offer only as macros, or in a form that
 * depends on the version, as plain functions.
 */

#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_http.h>


ngx_msec_t ngx_shim_timer_resolution(void);
ngx_int_t ngx_shim_allow_transparent(ngx_conf_t *cf);
ngx_str_t ngx_shim_server_name(ngx_conf_t *cf);
ngx_str_t ngx_shim_server_address(ngx_conf_t *cf);
ngx_uint_t ngx_shim_prefix_location(const ngx_http_core_loc_conf_t *clcf);
void ngx_shim_peers_rlock(ngx_http_upstream_rr_peers_t *peers);
void ngx_shim_peers_unlock(ngx_http_upstream_rr_peers_t *peers);
ngx_uint_t ngx_shim_peers_changes(const ngx_http_upstream_rr_peers_t *peers);
ngx_int_t ngx_shim_connect_peer(ngx_peer_connection_t *pc);
void ngx_shim_reusable(ngx_connection_t *c, ngx_uint_t reusable);
ngx_str_t ngx_shim_capture(const ngx_http_request_t *r, ngx_uint_t n);
ngx_uint_t ngx_shim_draining(ngx_uint_t down);
ngx_int_t ngx_shim_upstream_create(ngx_http_request_t *r);
ngx_int_t ngx_shim_upstream_header(ngx_http_request_t *r,
    const ngx_table_elt_t *header, ngx_uint_t pass);
ngx_int_t ngx_shim_link_cache_control(ngx_http_request_t *r,
    ngx_table_elt_t *h);

/*
 * A request's bit fields must not be reached through nginx-sys: since
 * nginx 1.30 they begin in mid-word, and bindgen then pads them wrongly.
 */
ngx_uint_t ngx_shim_valid_unparsed_uri(const ngx_http_request_t *r);
ngx_uint_t ngx_shim_request_body_no_buffering(const ngx_http_request_t *r);
ngx_uint_t ngx_shim_post_action(const ngx_http_request_t *r);
ngx_uint_t ngx_shim_header_only(const ngx_http_request_t *r);
ngx_uint_t ngx_shim_header_sent(const ngx_http_request_t *r);
void ngx_shim_disable_not_modified(ngx_http_request_t *r);
void ngx_shim_expect_trailers(ngx_http_request_t *r);
ngx_int_t ngx_shim_send_header(ngx_http_request_t *r, ngx_uint_t more);
void ngx_shim_break_response(ngx_http_request_t *r);

#if (NGX_HTTP_SSL)
void ngx_shim_ssl_accept_moving_buffer(SSL_CTX *ctx);
long ngx_shim_ssl_set_server_name(SSL *ssl, const char *name);
ngx_int_t ngx_shim_ssl_connection_certificate(ngx_connection_t *c,
    ngx_str_t *cert, ngx_str_t *key, ngx_array_t *passwords);
ngx_int_t ngx_shim_ssl_copy_identity(SSL *to, SSL *from);
#endif
