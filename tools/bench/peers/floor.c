
/*
 * The floor: what a task costs when it is one send and one recv on a pooled
 * socket.  It parses nothing, keeps nothing and sets no timer, so it is only
 * good for answers that arrive in one piece.
 *
 *     floor FIRST_PORT COUNT;
 */


#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_http.h>


typedef struct {
    struct sockaddr_in    address;
    ngx_queue_t           idle;
} floor_server_t;


typedef struct {
    ngx_http_request_t   *request;
    ngx_uint_t            pending;
    size_t                received;
} floor_round_t;


typedef struct {
    ngx_queue_t           queue;
    ngx_connection_t     *connection;
    floor_server_t       *server;
    floor_round_t        *round;           /* NULL while idle */
    unsigned              sent:1;
} floor_peer_t;


static char *floor_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);


static ngx_command_t  floor_commands[] = {
    { ngx_string("floor"), NGX_HTTP_LOC_CONF|NGX_CONF_TAKE2, floor_directive,
      0, 0, NULL },
    ngx_null_command
};

static ngx_http_module_t  floor_module_ctx;

static ngx_module_t  floor_module = {
    NGX_MODULE_V1, &floor_module_ctx, floor_commands, NGX_HTTP_MODULE,
    NULL, NULL, NULL, NULL, NULL, NULL, NULL, NGX_MODULE_V1_PADDING
};

ngx_module_t  *ngx_modules[] = { &floor_module, NULL };
char          *ngx_module_names[] = { "floor_module", NULL };


static floor_server_t  *floor_servers;
static ngx_int_t        floor_count;


static void
floor_answer(floor_round_t *round)
{
    ngx_buf_t           *b;
    ngx_chain_t          out;
    ngx_connection_t    *c;
    ngx_http_request_t  *r;

    r = round->request;
    c = r->connection;

    b = ngx_create_temp_buf(r->pool, sizeof("{\"received\":}") + NGX_SIZE_T_LEN);

    if (b == NULL) {
        ngx_http_finalize_request(r, NGX_ERROR);
        ngx_http_run_posted_requests(c);
        return;
    }

    b->last = ngx_sprintf(b->pos, "{\"received\":%uz}", round->received);
    b->last_buf = 1;
    out.buf = b;
    out.next = NULL;

    r->headers_out.status = NGX_HTTP_OK;
    r->headers_out.content_length_n = b->last - b->pos;

    ngx_http_finalize_request(r, ngx_http_send_header(r) == NGX_ERROR
                                 ? NGX_ERROR : ngx_http_output_filter(r, &out));
    ngx_http_run_posted_requests(c);
}


static void
floor_write(ngx_event_t *wev)
{
    static u_char      request[] = "GET /item HTTP/1.1\r\nHost: fleet\r\n\r\n";
    ngx_connection_t  *c = wev->data;
    floor_peer_t      *peer = c->data;

    if (peer->round && !peer->sent) {
        /* a failure shows as an error on reading */
        peer->sent = c->send(c, request, sizeof(request) - 1) != NGX_AGAIN;
    }
}


static void
floor_read(ngx_event_t *rev)
{
    ssize_t            n;
    static u_char      buffer[4096];
    ngx_connection_t  *c = rev->data;
    floor_peer_t      *peer = c->data;
    floor_round_t     *round = peer->round;

    n = c->recv(c, buffer, sizeof(buffer));

    if (n == NGX_AGAIN) {
        return;
    }

    if (round == NULL) {
        ngx_queue_remove(&peer->queue);
    }

    if (round && n > 0) {
        round->received += n;
        peer->round = NULL;
        ngx_queue_insert_head(&peer->server->idle, &peer->queue);

    } else {
        ngx_close_connection(c);
        ngx_free(peer);
    }

    if (round && --round->pending == 0) {
        floor_answer(round);
    }
}


static floor_peer_t *
floor_get_peer(floor_server_t *server)
{
    ngx_int_t              rc;
    ngx_queue_t           *q;
    floor_peer_t          *peer;
    static ngx_str_t       name = ngx_string("fleet");
    ngx_peer_connection_t  pc = {
        .sockaddr = (struct sockaddr *) &server->address,
        .socklen = sizeof(server->address),
        .name = &name,
        .get = ngx_event_get_peer,
        .log = ngx_cycle->log,
    };

    if (!ngx_queue_empty(&server->idle)) {
        q = ngx_queue_head(&server->idle);
        ngx_queue_remove(q);
        return ngx_queue_data(q, floor_peer_t, queue);
    }

    peer = ngx_calloc(sizeof(floor_peer_t), ngx_cycle->log);
    rc = peer ? ngx_event_connect_peer(&pc) : NGX_ERROR;

    if (rc != NGX_OK && rc != NGX_AGAIN) {
        ngx_free(peer);
        return NULL;
    }

    peer->server = server;
    peer->connection = pc.connection;
    pc.connection->data = peer;
    pc.connection->read->handler = floor_read;
    pc.connection->write->handler = floor_write;

    return peer;
}


static ngx_int_t
floor_handler(ngx_http_request_t *r)
{
    ngx_int_t       i;
    floor_peer_t   *peer;
    floor_round_t  *round;

    round = ngx_pcalloc(r->pool, sizeof(floor_round_t));
    if (round == NULL) {
        return NGX_ERROR;
    }

    round->request = r;

    for (i = 0; i < floor_count; i++) {
        peer = floor_get_peer(&floor_servers[i]);

        if (peer) {
            peer->round = round;
            peer->sent = 0;
            round->pending++;
            floor_write(peer->connection->write);
        }
    }

    if (round->pending == 0) {
        return NGX_HTTP_BAD_GATEWAY;
    }

    r->main->count++;

    return NGX_DONE;
}


static char *
floor_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_int_t                  i, first;
    ngx_str_t                 *value = cf->args->elts;
    ngx_http_core_loc_conf_t  *clcf;

    first = ngx_atoi(value[1].data, value[1].len);
    floor_count = ngx_atoi(value[2].data, value[2].len);

    if (first == NGX_ERROR || floor_count == NGX_ERROR) {
        return "takes a port and a count";
    }

    floor_servers = ngx_pcalloc(cf->pool, floor_count * sizeof(floor_server_t));
    if (floor_servers == NULL) {
        return NGX_CONF_ERROR;
    }

    for (i = 0; i < floor_count; i++) {
        floor_servers[i].address.sin_family = AF_INET;
        floor_servers[i].address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        floor_servers[i].address.sin_port = htons(first + i);
        ngx_queue_init(&floor_servers[i].idle);
    }

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);
    clcf->handler = floor_handler;

    return NGX_CONF_OK;
}
