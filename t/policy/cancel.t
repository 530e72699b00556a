# fanout_stragglers cancel: fail fast, race, failover and a rolling restart.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== fail fast: the first failure answers, and closes the other connections
--- backend
'/bad' => [ gather(3), reply(500) ],
'*'    => [ gather(3), hang ]
--- config
    location / { fanout_map a,bad,b http://$TEST_NGINX_BACKEND/$fanout_item; fanout_stragglers cancel; }
--- request
GET /
--- error_code: 502
--- json
results => {
    a   => { ok => false, error  => 'cancelled' },
    bad => { ok => false, status => 500 },
    b   => { ok => false, error  => 'cancelled' },
},
succeeded => 0, failed => 1, unfinished => 2
--- scenario
backend->wait_for(closed_by_peer => 2);
is scalar nginx->log_lines(qr/fanout task ".*" failed/), 1, 'a cancelled task is not logged as a failure';



=== fail fast with no failure waits for all
--- backend
'/late' => [ gather(2), delay(0.05), reply(200) ],
'/soon' => [ gather(2), reply(200) ]
--- config
    location / { fanout_map soon,late http://$TEST_NGINX_BACKEND/$fanout_item; fanout_stragglers cancel; }
--- request
GET /
--- json
succeeded => 2, failed => 0, unfinished => 0



=== race: a failure does not win, and a connection cut in mid-body is not used again
--- backend
'/bad'     => reply(500),
'/partial' => [ raw("HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf"), hang ],
'/good'    => [ gate, reply(200) ]
--- config
    location /race {
        fanout_map bad,partial,good http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 1;
        fanout_stragglers cancel;
    }
    location /next { fanout_map 1,2,3 http://$TEST_NGINX_BACKEND/$fanout_item; }
--- scenario
my $client = start('/race');
backend->wait_for(requests => 3);
nginx->wait_for_log(qr/fanout task "bad" failed/);
backend->release;
my $response = $client->response;
is $response->{status}, 200;
is_deeply outcomes($response->{body}), { bad => 500, partial => 'cancelled', good => 200 };
backend->wait_for(closed_by_peer => 1);
is fetch_json('/next')->{succeeded}, 3;



=== a requirement out of reach is decided at once
--- backend
'/hang' => hang,
'*'     => reply(500)
--- config
    fanout_stragglers cancel;
    location /majority { fanout_map a,b,hang http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require majority; }
    location /too-many { fanout_map $arg_do  http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 2; }
--- scenario
my $response = fetch('/majority');
is $response->{status}, 502;
is_deeply outcomes($response->{body}), { a => 500, b => 500, hang => 'cancelled' };
is fetch('/too-many?do=hang')->{status}, 502;



=== failover goes on to the first success, and no further
--- backend
'/bad1' => reply(500),
'/bad2' => reset_connection
--- config
    location / {
        fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 1;
        fanout_stragglers cancel;
        fanout_concurrency 1;
    }
--- request
GET /?do=bad2,bad1,good,spare
--- json
results => { good => { ok => true }, spare => { error => 'cancelled' } },
succeeded => 1, failed => 2, unfinished => 1
--- received
map { +{ path => $_ } } qw(/bad2 /bad1 /good)
--- scenario
my $response = fetch('/?do=bad1,bad2');
is $response->{status}, 502, 'no source is left';
matches decode_json($response->{body}), { failed => 2, unfinished => 0 };



=== a rolling restart stops at the first failure
--- fleet: 4
--- backend
'/restart' => in_turn(reply(200), reply(500), reply(200))
--- config
    location / { fanout_each http://fleet; fanout_concurrency 1; fanout_stragglers cancel; }
--- request
POST /restart
--- error_code: 502
--- json
succeeded => 1, failed => 1, unfinished => 2
--- received
{ method => 'POST', server => '$TEST_NGINX_FLEET_1' },
{ method => 'POST', server => '$TEST_NGINX_FLEET_2' }
--- scenario
is fetch_json('POST /restart')->{succeeded}, 4, 'the next roll reaches all';
is backend->stats->{peak}, 1;



=== tasks that are connecting, resolving or waiting to retry are cancelled too
--- dns
'silent.test' => 'silent'
--- backend
'/busy' => reply(503, '', 'Retry-After: 40'),
'/good' => [ gate, reply(200) ]
--- config
    resolver $TEST_NGINX_RESOLVER;
    location / {
        fanout_task connecting http://$TEST_NGINX_STALLED/;
        fanout_task resolving  http://silent.test/;
        fanout_task retrying   http://$TEST_NGINX_BACKEND/busy retries=1;
        fanout_task good       http://$TEST_NGINX_BACKEND/good;
        fanout_require 1;
        fanout_stragglers cancel;
        fanout_connect_timeout 50s;
    }
--- scenario
my $client = start('/');
backend->wait_for(requests => 2);
backend->release;
is_deeply outcomes($client->response->{body}), { good => 200, map { $_ => 'cancelled' } qw(connecting resolving retrying) };
