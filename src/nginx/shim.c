#include "shim.h"


ngx_msec_t
ngx_shim_timer_resolution(void)
{
    ngx_core_conf_t  *ccf;

    ccf = (ngx_core_conf_t *) ngx_get_conf(ngx_cycle->conf_ctx,
                                           ngx_core_module);

    return ccf->timer_resolution;
}


ngx_int_t
ngx_shim_allow_transparent(ngx_conf_t *cf)
{
#if (NGX_HAVE_TRANSPARENT_PROXY)

    ngx_core_conf_t  *ccf;

    ccf = (ngx_core_conf_t *) ngx_get_conf(cf->cycle->conf_ctx,
                                           ngx_core_module);
    ccf->transparent = 1;

    return NGX_OK;

#else

    return NGX_ERROR;

#endif
}


ngx_str_t
ngx_shim_server_name(ngx_conf_t *cf)
{
    ngx_http_core_srv_conf_t  *cscf;

    cscf = ngx_http_conf_get_module_srv_conf(cf, ngx_http_core_module);

    return cscf->server_name;
}


/* the least, so that it does not depend on the order of other servers */

ngx_str_t
ngx_shim_server_address(ngx_conf_t *cf)
{
    ngx_str_t                   least, *text;
    ngx_uint_t                  p, a, s;
    ngx_http_conf_port_t       *port;
    ngx_http_conf_addr_t       *addr;
    ngx_http_core_srv_conf_t   *cscf, **server;
    ngx_http_core_main_conf_t  *cmcf;

    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);
    cscf = ngx_http_conf_get_module_srv_conf(cf, ngx_http_core_module);

    ngx_str_null(&least);
    port = cmcf->ports->elts;

    for (p = 0; p < cmcf->ports->nelts; p++) {
        addr = port[p].addrs.elts;

        for (a = 0; a < port[p].addrs.nelts; a++) {
            server = addr[a].servers.elts;
            text = &addr[a].opt.addr_text;

            for (s = 0; s < addr[a].servers.nelts; s++) {
                if (server[s] == cscf
                    && (least.len == 0
                        || ngx_memn2cmp(text->data, least.data, text->len,
                                        least.len)
                           < 0))
                {
                    least = *text;
                }
            }
        }
    }

    return least;
}


void
ngx_shim_peers_rlock(ngx_http_upstream_rr_peers_t *peers)
{
    ngx_http_upstream_rr_peers_rlock(peers);
}


void
ngx_shim_peers_unlock(ngx_http_upstream_rr_peers_t *peers)
{
    ngx_http_upstream_rr_peers_unlock(peers);
}


ngx_uint_t
ngx_shim_peers_changes(const ngx_http_upstream_rr_peers_t *peers)
{
#if (NGX_HTTP_UPSTREAM_ZONE && nginx_version >= 1027003)
    return peers->config ? *peers->config : 0;
#else
    return 0;
#endif
}


/*
 * as ngx_event_connect_peer(), but no idle client is closed
 * as long as a single slot is free
 */

ngx_int_t
ngx_shim_connect_peer(ngx_peer_connection_t *pc)
{
    ngx_int_t   rc;
    ngx_uint_t  n;

    if (ngx_cycle->free_connection_n == 0) {
        return ngx_event_connect_peer(pc);
    }

    n = ngx_cycle->reusable_connections_n;
    ngx_cycle->reusable_connections_n = 0;

    rc = ngx_event_connect_peer(pc);

    ngx_cycle->reusable_connections_n = n;

    return rc;
}


/*
 * as ngx_reusable_connection(), except that the connection is the first
 * to be closed, and that stub_status does not take it for a waiting client
 */

void
ngx_shim_reusable(ngx_connection_t *c, ngx_uint_t reusable)
{
    if (c->reusable) {
        ngx_queue_remove(&c->queue);
        ngx_cycle->reusable_connections_n--;
    }

    c->reusable = reusable;

    if (reusable) {
        ngx_queue_insert_tail(
            (ngx_queue_t *) &ngx_cycle->reusable_connections_queue, &c->queue);
        ngx_cycle->reusable_connections_n++;
    }
}


ngx_uint_t
ngx_shim_prefix_location(const ngx_http_core_loc_conf_t *clcf)
{
#if (NGX_PCRE)
    if (clcf->regex) {
        return 0;
    }
#endif

    return !clcf->exact_match && !clcf->named;
}


ngx_uint_t
ngx_shim_draining(ngx_uint_t down)
{
#ifdef NGX_HTTP_UPSTREAM_DRAINING
    return down == NGX_HTTP_UPSTREAM_DRAINING;
#else
    return 0;
#endif
}


ngx_str_t
ngx_shim_capture(const ngx_http_request_t *r, ngx_uint_t n)
{
    ngx_str_t  value = ngx_null_string;

#if (NGX_PCRE)

    if (2 * n < r->ncaptures && r->captures[2 * n] >= 0) {
        value.data = r->captures_data + r->captures[2 * n];
        value.len = r->captures[2 * n + 1] - r->captures[2 * n];
    }

#endif

    return value;
}


ngx_uint_t
ngx_shim_valid_unparsed_uri(const ngx_http_request_t *r)
{
    return r->valid_unparsed_uri;
}


ngx_uint_t
ngx_shim_request_body_no_buffering(const ngx_http_request_t *r)
{
    return r->request_body_no_buffering;
}


ngx_uint_t
ngx_shim_post_action(const ngx_http_request_t *r)
{
    return r->post_action;
}


ngx_uint_t
ngx_shim_header_only(const ngx_http_request_t *r)
{
    return r->header_only;
}


ngx_uint_t
ngx_shim_header_sent(const ngx_http_request_t *r)
{
    return r->header_sent;
}


void
ngx_shim_disable_not_modified(ngx_http_request_t *r)
{
    r->disable_not_modified = 1;
}


void
ngx_shim_expect_trailers(ngx_http_request_t *r)
{
    r->expect_trailers = 1;
}


/* keeps the close that follows from looking like the end of the body */

void
ngx_shim_break_response(ngx_http_request_t *r)
{
    struct linger  linger;

    r = r->main;
    r->connection->error = 1;

    if (r->http_version < NGX_HTTP_VERSION_20
        && !r->chunked
        && r->headers_out.content_length_n == -1)
    {
        linger.l_onoff = 1;
        linger.l_linger = 0;

        (void) setsockopt(r->connection->fd, SOL_SOCKET, SO_LINGER,
                          (const void *) &linger, sizeof(struct linger));
    }
}


/*
 * nginx writes an HTTP/2 header at once, in a packet of its own, unless
 * the socket is not ready.  So with "more" the socket is marked as not
 * ready for this call, and the header leaves with the body.  If a filter
 * holds the body back, the posted event sends the header.
 */

ngx_int_t
ngx_shim_send_header(ngx_http_request_t *r, ngx_uint_t more)
{
#if (NGX_HTTP_V2)
    ngx_int_t     rc;
    ngx_event_t  *wev, *stream;

    if (more && r->stream && r == r->main && r->method != NGX_HTTP_HEAD) {
        wev = r->stream->connection->connection->write;
        stream = r->connection->write;

        if (wev->ready && stream->ready) {
            wev->ready = 0;
            rc = ngx_http_send_header(r);
            wev->ready = 1;

            /*
             * the queued header has made the stream wait too, and then
             * the write filter would stop after sendfile_max_chunk
             */

            stream->active = 0;
            stream->ready = 1;

            ngx_post_event(wev, &ngx_posted_events);

            return rc;
        }
    }
#endif

    return ngx_http_send_header(r);
}


/* an upstream that never connects, and only holds a server's headers */

ngx_int_t
ngx_shim_upstream_create(ngx_http_request_t *r)
{
    ngx_http_upstream_t              *u;
    static ngx_http_upstream_conf_t   conf;

    if (ngx_http_upstream_create(r) != NGX_OK) {
        return NGX_ERROR;
    }

    u = r->upstream;

    u->conf = &conf;

#if (NGX_HTTP_CACHE)
    r->cached = 0;
#endif

    return ngx_list_init(&u->headers_in.headers, r->pool, 8,
                         sizeof(ngx_table_elt_t));
}


/* without "pass", only variables see the header */

ngx_int_t
ngx_shim_upstream_header(ngx_http_request_t *r, const ngx_table_elt_t *header,
    ngx_uint_t pass)
{
    ngx_table_elt_t                *h, *ho;
    ngx_http_upstream_header_t     *hh;
    ngx_http_upstream_main_conf_t  *umcf;

    h = ngx_list_push(&r->upstream->headers_in.headers);
    if (h == NULL) {
        return NGX_ERROR;
    }

    *h = *header;

    if (!pass) {
        return NGX_OK;
    }

    h->hash = ngx_hash_key(h->lowcase_key, h->key.len);

    umcf = ngx_http_get_module_main_conf(r, ngx_http_upstream_module);

    hh = ngx_hash_find(&umcf->headers_in_hash, h->hash, h->lowcase_key,
                       h->key.len);

    if (hh) {
        if (hh->handler(r, h, hh->offset) != NGX_OK) {
            return NGX_ERROR;
        }

        /* the handler clears the hash of a duplicate */

        return h->hash ? hh->copy_handler(r, h, hh->conf) : NGX_OK;
    }

    ho = ngx_list_push(&r->headers_out.headers);
    if (ho == NULL) {
        return NGX_ERROR;
    }

    *ho = *h;

    return NGX_OK;
}


ngx_int_t
ngx_shim_link_cache_control(ngx_http_request_t *r, ngx_table_elt_t *h)
{
#if (nginx_version >= 1023000)

    h->next = r->headers_out.cache_control;
    r->headers_out.cache_control = h;

#else

    ngx_array_t       *all;
    ngx_table_elt_t  **slot;

    all = &r->headers_out.cache_control;

    if (all->elts == NULL
        && ngx_array_init(all, r->pool, 1, sizeof(h)) != NGX_OK)
    {
        return NGX_ERROR;
    }

    slot = ngx_array_push(all);
    if (slot == NULL) {
        return NGX_ERROR;
    }

    *slot = h;

#endif

    return NGX_OK;
}


#if (NGX_HTTP_SSL)

void
ngx_shim_ssl_accept_moving_buffer(SSL_CTX *ctx)
{
    SSL_CTX_set_mode(ctx, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
}


long
ngx_shim_ssl_set_server_name(SSL *ssl, const char *name)
{
    return SSL_set_tlsext_host_name(ssl, (char *) name);
}


ngx_int_t
ngx_shim_ssl_connection_certificate(ngx_connection_t *c, ngx_str_t *cert,
    ngx_str_t *key, ngx_array_t *passwords)
{
#if (nginx_version >= 1027004)
    return ngx_ssl_connection_certificate(c, c->pool, cert, key, NULL,
                                          passwords);
#else
    return ngx_ssl_connection_certificate(c, c->pool, cert, key, passwords);
#endif
}


ngx_int_t
ngx_shim_ssl_copy_identity(SSL *to, SSL *from)
{
    STACK_OF(X509)  *chain;

    if (SSL_use_certificate(to, SSL_get_certificate(from)) == 0
        || SSL_get0_chain_certs(from, &chain) == 0
        || SSL_set1_chain(to, chain) == 0
        || SSL_use_PrivateKey(to, SSL_get_privatekey(from)) == 0)
    {
        ERR_clear_error();
        return NGX_ERROR;
    }

    return NGX_OK;
}

#endif
