# fanout_stagger: the next task starts after a pause, or when one ends.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== a hedge is not sent when the first answer comes in time
--- fleet: 3
--- config
    location / { fanout_each http://fleet; fanout_require 1; fanout_stragglers cancel; fanout_stagger 50s; }
--- scenario
matches fetch_json('/'), { succeeded => 1, failed => 0, unfinished => 2 } for 1 .. 6;

my %asked;
$asked{ $_->{server} }++ for backend->requests->@*;
is_deeply \%asked, { map { $_ => 2 } backend->fleet }, 'each request begins with another server';
is_deeply report_keys(fetch('/')->{body}), [ backend->fleet ], 'the report keeps the declared order' for 1 .. 3;



=== a hedge follows a slow task after the pause, and cancels it
--- backend
'/slow' => hang
--- config
    location / {
        fanout_map slow,hedge http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 1;
        fanout_stragglers cancel;
        fanout_stagger 100ms;
    }
--- request
GET /
--- json
results => { slow => { error => 'cancelled' }, hedge => { ok => true, start_ms => sub { $_ >= 95 } } }
--- scenario
backend->wait_for(closed_by_peer => 1);



=== the first task can still win after its hedge has started
--- backend
'/first' => [ gather(2), reply(200) ],
'/hedge' => [ gather(2), hang ]
--- config
    location / {
        fanout_map first,hedge http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 1;
        fanout_stragglers cancel;
        fanout_stagger 10ms;
    }
--- request
GET /
--- json
results => { first => { ok => true }, hedge => { error => 'cancelled' } }



=== a task that ends starts the next at once
--- backend
'/bad' => reply(500)
--- config
    location / { fanout_map bad,a,b http://$TEST_NGINX_BACKEND/$fanout_item; fanout_stagger 50s; }
--- request
GET /
--- error_code: 502
--- json
succeeded => 2, failed => 1
--- received
map { +{ path => $_ } } qw(/bad /a /b)



=== each pause counts from the start before it
--- backend
'*' => [ gather(4), reply(200) ]
--- config
    location / { fanout_map 0,1,2,3 http://$TEST_NGINX_BACKEND/$fanout_item; fanout_stagger 40ms; }
--- request
GET /
--- json
results => { map { my $earliest = 38 * $_; $_ => { ok => true, start_ms => sub { $_ >= $earliest } } } 0 .. 3 }



=== fanout_concurrency still limits, and the deadline ends tasks that never started
--- backend
'*' => hang
--- config
    location / {
        fanout_map a,b,c http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 1;
        fanout_stragglers cancel;
        fanout_stagger 1ms;
        fanout_concurrency 2;
        fanout_timeout 1s;
    }
--- request
GET /
--- error_code: 504
--- json
results => { map { $_ => { error => 'timeout' } } qw(a b c) }
--- received
{ path => '/a' }, { path => '/b' }



=== a backup server never goes first
--- http_config
    upstream pair { server $TEST_NGINX_BACKEND; server 127.0.0.2:$TEST_NGINX_BACKEND_PORT backup; }
--- config
    location / { fanout_each http://pair; fanout_require 1; fanout_stragglers cancel; fanout_stagger 50s; fanout_format raw; }
--- scenario
is fetch_json('/')->{server}, '$TEST_NGINX_BACKEND' for 1 .. 4;
