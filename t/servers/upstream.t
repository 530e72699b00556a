# Servers from upstream blocks, on IPv4, IPv6 and unix sockets.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== fanout_each takes backups but not "down", once each, with or without a zone
--- fleet: 4
--- workers: 2
--- http_config eval
my %extra = (plain => '', zoned => 'zone zoned 1m;', balanced => 'least_conn; keepalive 2;');
CORE::join '', map { <<"END" } sort keys %extra;
    upstream $_ {
        $extra{$_}
        server \$TEST_NGINX_FLEET_1 weight=5;
        server \$TEST_NGINX_FLEET_2 down;
        server \$TEST_NGINX_FLEET_3 max_conns=1;
        server \$TEST_NGINX_FLEET_1;
        server \$TEST_NGINX_FLEET_4 backup;
    }
END
--- config
    location /plain    { fanout_each http://plain; }
    location /zoned    { fanout_each http://zoned; }
    location /balanced { fanout_each http://balanced; }
--- scenario
for my $path (qw(/plain /zoned /balanced)) {
    is_deeply report_keys(fetch($path)->{body}), [ (backend->fleet)[ 0, 2, 3 ] ], $path;
    is backend->requests($path)->@*, 3;
}



=== an upstream declared after its use, in another letter case
--- config
        location / { fanout_each http://Later; }
    }
    upstream later { server $TEST_NGINX_BACKEND; }
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_1;
--- request
GET /
--- json
results => exactly({ '$TEST_NGINX_BACKEND' => { ok => true } })



=== an upstream with every server down is a failure, never a success
--- http_config
    upstream idle { server $TEST_NGINX_BACKEND down; }
--- config
    location / {
        fanout_each http://idle name=all;
        fanout_task one http://idle;
    }
--- request
GET /
--- error_code: 502
--- json
failed => 2, results => exactly({ 'all/idle' => { error => 'resolve' }, one => { error => 'resolve' } })



=== a single task rotates over the servers
--- fleet: 3
--- config
    location / { fanout_task a http://fleet; }
--- scenario
my %count;
$count{ fetch_json('/')->{results}{a}{body}{server} }++ for 1 .. 9;
is_deeply \%count, { map { $_ => 3 } backend->fleet };



=== and moves on when it cannot connect, even with a POST and no retries
--- http_config
    upstream mixed { server $TEST_NGINX_REFUSED; server $TEST_NGINX_STALLED; server $TEST_NGINX_BACKEND; }
    upstream dead  { server $TEST_NGINX_REFUSED; server 127.0.0.1:$TEST_NGINX_PORT_1; }
--- config
    fanout_connect_timeout 300ms;
    location /mixed { fanout_task a http://mixed method=POST; }
    location /dead  { fanout_task a http://dead; }
--- scenario
matches $_->json, { results => { a => { ok => true } } } for map { start '/mixed' } 1 .. 6;
is backend->stats->{requests}, 6;
is fetch_json('/dead')->{results}{a}{error}, 'connect';



=== a single task uses a backup only when the others cannot be reached
--- fleet: 3
--- http_config
    upstream pair { server $TEST_NGINX_FLEET_1; server $TEST_NGINX_FLEET_2 down; server $TEST_NGINX_FLEET_3 backup; }
    fanout_keepalive 0;
--- config
    location / { fanout_task a http://pair; }
--- scenario
is fetch_json('/')->{results}{a}{body}{server}, '$TEST_NGINX_FLEET_1' for 1 .. 4;
backend->stop_listening('$TEST_NGINX_FLEET_1');
is fetch_json('/')->{results}{a}{body}{server}, '$TEST_NGINX_FLEET_3' for 1 .. 4;



=== a retry of a single task goes to another server, and one of fanout_each to its own
--- fleet: 2
--- backend
'*' => sub ($request) { reply($request->{server} eq $ENV{TEST_NGINX_FLEET_1} ? 503 : 200) }
--- config
    fanout_retries 1 backoff=1ms;
    location /task { fanout_task a http://fleet; }
    location /each { fanout_each http://fleet; }
--- scenario
is fetch('/task')->{status}, 200 for 1 .. 4;
matches fetch_json('/each')->{results},
    { '$TEST_NGINX_FLEET_1' => { status => 503, attempts => 2 }, '$TEST_NGINX_FLEET_2' => { ok => true } };



=== servers with "resolve" follow DNS, down to none
--- needs: nginx->at_least('1.27.3')
--- dns
'pods.test' => [qw(127.0.0.1 127.0.0.2)]
--- http_config
    upstream pods {
        zone pods 1m;
        resolver $TEST_NGINX_RESOLVER ipv6=off;
        server pods.test:$TEST_NGINX_BACKEND_PORT resolve;
    }
--- backend
'/held' => [ gate, reply ]
--- config
    location / { fanout_each http://pods; fanout_concurrency 1; }
--- scenario
my $reaches = sub (@keys) {
    wait_until "the results are @keys", sub { sleep 0.05; "@keys" eq join ' ', sort keys fetch_json('/')->{results}->%* };
};
$reaches->(map {"127.0.0.$_:$TEST_NGINX_BACKEND_PORT"} 1, 2);
my $held = start '/held';
backend->wait_for(in_flight => 1);

backend->dns('pods.test' => ['127.0.0.3']);
$reaches->('127.0.0.3:$TEST_NGINX_BACKEND_PORT');
backend->release;
is $held->json->{succeeded}, 2, 'a fan-out keeps the servers that it began with';

backend->dns('pods.test' => undef);
$reaches->('pods');
matches fetch_json('/'), { failed => 1, results => { pods => { error => 'resolve' } } };



=== unix sockets
--- http_config
    upstream sockets { server $TEST_NGINX_BACKEND_UNIX; }
--- config
    location / {
        fanout_task uri  http://$TEST_NGINX_BACKEND_UNIX:/written?q=$arg_q;
        fanout_task bare http://$TEST_NGINX_BACKEND_UNIX;
        fanout_task end  http://$TEST_NGINX_BACKEND_UNIX:;
        fanout_each http://sockets name=each;
        fanout_concurrency 1;
    }
--- request
GET /own?q=1
--- json
results => { 'each/$TEST_NGINX_BACKEND_UNIX' => { ok => true } }
--- received
map { { server => '$TEST_NGINX_BACKEND_UNIX', target => $_, connection => 1 } } '/written?q=1', ('/own?q=1') x 3



=== IPv6
--- needs: has_ipv6
--- http_config
    upstream six { server [::1]:$TEST_NGINX_BACKEND_PORT; }
--- config
    location / {
        fanout_task literal  http://[::1]:$TEST_NGINX_BACKEND_PORT/;
        set $address "[::1]:$TEST_NGINX_BACKEND_PORT";
        fanout_task variable http://$address/;
        fanout_each http://six name=each;
    }
--- request
GET /
--- json
results => exactly({
    'each/[::1]:$TEST_NGINX_BACKEND_PORT' => { ok => true },
    map { $_ => { body => { headers => { host => '[::1]:$TEST_NGINX_BACKEND_PORT' } } } } qw(literal variable)
})
