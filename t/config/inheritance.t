# Settings are inherited as usual; tasks only by "if" and "limit_except".

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== settings pass from http to server to location, and each level can override
--- backend
'/404' => echo(404)
--- http_config
    fanout_success 404;
    fanout_report_body off;
    fanout_report_headers Content-Type;
--- config
    fanout_report_body on;
    location /inherits { fanout_task a http://$TEST_NGINX_BACKEND/404; }
    location /outer {
        fanout_success 2xx;
        fanout_report_headers Content-Length;
        location /outer/inner { fanout_task a http://$TEST_NGINX_BACKEND/404; fanout_report_body off; }
    }
--- scenario
matches fetch_json('/inherits')->{results}{a},
    { ok => true, body => { target => '/404' }, headers => exactly({ 'content-type' => ['application/json'] }) };
matches fetch_json('/outer/inner')->{results}{a},
    { ok => false, body => undef, headers => exactly({ 'content-length' => [qr/\d/] }) };



=== a level with its own fanout_set_header inherits none, as with proxy_set_header
--- http_config
    fanout_set_header X-Http 1;
--- config
    location /inherits { fanout_task a http://$TEST_NGINX_BACKEND; }
    location /own      { fanout_task a http://$TEST_NGINX_BACKEND; fanout_set_header X-Own 1; }
--- request eval
[ 'GET /inherits', 'GET /own' ]
--- received
{ headers => { 'x-http' => 1, 'x-own' => undef } }, { headers => { 'x-http' => undef, 'x-own' => 1 } }



=== "if" and "limit_except" keep the location's tasks and settings
--- config
    location / {
        set $branch plain;
        if ($arg_if) { set $branch if; }
        limit_except GET { allow all; }
        fanout_task a http://$TEST_NGINX_BACKEND/ "header=X-Method: $request_method";
        fanout_set_header X-Branch $branch;
        fanout_set_header X-Fixed yes;
    }
    location /denied {
        limit_except GET { deny all; }
        fanout_task a http://$TEST_NGINX_BACKEND/;
    }
    location /compute {
        if ($arg_if) { set $branch if; }
        limit_except GET { allow all; }
        fanout_compute job rounds=1 iterations=1;
    }
    uninitialized_variable_warn off;
--- scenario
is fetch_json($_)->{succeeded}, 1, $_ for '/', '/?if=1', 'DELETE /';
is fetch('DELETE /denied')->{status}, 403;
matches [ map { $_->{headers} } backend->requests->@* ],
    [ { 'x-branch' => 'plain' }, { 'x-branch' => 'if' }, { 'x-method' => 'DELETE', 'x-fixed' => 'yes' } ];
is fetch_json($_)->{key}, 'job', $_ for '/compute?if=1', 'DELETE /compute';



=== a nested location has only its own tasks
--- user_files
>>> outer/file
static
--- config
    location /outer {
        fanout_task outer http://$TEST_NGINX_BACKEND/;
        location /outer/own  { fanout_task own http://$TEST_NGINX_BACKEND/; }
        location /outer/file {
            if ($arg_if) { set $branch if; }
        }
    }
--- scenario
is_deeply report_keys(fetch('/outer')->{body}),     ['outer'];
is_deeply report_keys(fetch('/outer/own')->{body}), ['own'];
is fetch($_)->{body}, "static\n", $_ for '/outer/file', '/outer/file?if=1';



=== proxy_pass inside "if" replaces the fan-out
--- config
    location / {
        if ($arg_direct) { proxy_pass http://$TEST_NGINX_BACKEND; }
        fanout_task a http://$TEST_NGINX_BACKEND;
    }
--- request
GET /?direct=1
--- json
target => '/?direct=1', results => undef
