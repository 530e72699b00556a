# fanout_admin, and the metric of servers.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;
use Test::Fanout::Workers;

run_blocks;

__DATA__

=== the list has the worst state that any worker sees, and the counts of all
--- workers: 3
--- fleet: 4
--- backend
'*' => sub ($request) {
    my %step = (FLEET_2 => [ gate, reply ], FLEET_3 => [ reply(429, '', 'Retry-After: 50') ], FLEET_4 => [ reply(500) ]);
    my ($name) = grep { $ENV{"TEST_NGINX_$_"} eq $request->{server} } keys %step;
    $name ? $step{$name}->@* : reply
}
--- http_config
    upstream pool {
        server $TEST_NGINX_FLEET_1;
        server $TEST_NGINX_FLEET_2;
        server $TEST_NGINX_FLEET_3;
        server $TEST_NGINX_FLEET_4 backup;
        server $TEST_NGINX_REFUSED fail_timeout=1h;
        server $TEST_NGINX_STALLED down;
    }
--- config
    listen 127.0.0.1:$TEST_NGINX_PORT_1 reuseport;
    location = /pid   { return 200 $pid; }
    location /admin/  { fanout_admin; }
    location /metrics { fanout_metrics; }
    location /        { fanout_each http://pool; fanout_breaker 2 time=1h; }
--- scenario
my @servers = (backend->fleet, '$TEST_NGINX_REFUSED');
my $entry   = sub ($state, $in_flight, $failures) {
    exactly({ host => 'pool', server => qr/./, state => $state, in_flight => $in_flight, waiting => 0, failures => $failures });
};
matches servers('pool'), exactly({ map { $_ => $entry->('up', 0, 0) } @servers });

my ($first, $second, $third) = nginx->workers;
my @clients = map { start_in $_, '/?secret' } $first, $second;
wait_until 'one server has stalled', sub { servers('pool')->{'$TEST_NGINX_FLEET_2'}{state} eq 'stalled' };
matches [ servers('pool')->@{@servers} ],
    [ map { $entry->(@$_) } [ 'up', 0, 0 ], [ 'stalled', 2, 0 ], [ 'cooling', 0, 0 ], [ 'up', 0, 2 ], [ 'failed', 0, 2 ] ];

backend->release;
$_->response for @clients, start_in $first, '/';
wait_until 'it is up again', sub { servers('pool')->{'$TEST_NGINX_FLEET_2'}{state} eq 'up' };
my $listed = start_in($third, '/admin/servers')->json->{servers};
is_deeply [ sort map { $_->{state} } @$listed ], [qw(cooling open open up up)], 'also from a worker that has sent nothing';
my %count = (up => 2, failed => 0, stalled => 0, cooling => 1, open => 2);
matches samples(fetch('/metrics')->{body}), { map { (qq(fanout_servers{host="pool",state="$_"}) => $count{$_}) } keys %count };



=== it lists the upstreams that fan-outs name or have reached, and no other host
--- http_config
    upstream named   { server $TEST_NGINX_BACKEND; }
    upstream chosen  { server $TEST_NGINX_BACKEND; }
    upstream proxied { server $TEST_NGINX_BACKEND; }
--- config
    location /admin/ { fanout_admin; }
    location /named  { fanout_task a http://named; fanout_task b http://$TEST_NGINX_BACKEND; }
    location /any    { fanout_task a http://$arg_host/; }
    location /proxy  { proxy_pass http://proxied; }
--- scenario
fetch $_ for '/named', '/proxy';
matches fetch_json('/admin/servers'), exactly({ servers => [ { host => 'named' } ] });
fetch '/any?host=chosen';
matches fetch_json('/admin/servers')->{servers}, [ { host => 'named' }, { host => 'chosen' } ];



=== paths and methods
--- config
    location /read     { fanout_admin; }
    location /a/write/ { fanout_admin write=on; }
--- scenario
matches fetch($_), { status => 200, body => qq({"servers":[]}\n), headers => { 'content-type' => 'application/json', 'cache-control' => 'no-store' } }, $_
    for '/read/servers', '/a/write/servers?x=1';
matches fetch('HEAD /read/servers', headers => ['Origin: https://a.test']), { status => 200 };
matches fetch($_), { status => 404, body => qr/"not_found"/ }, $_ for '/read', '/read/servers/1', 'POST /a/write/other';
matches fetch($_), { status => 405, headers => { allow => 'GET, HEAD' } }, $_ for 'POST /read/other', 'DELETE /a/write/servers';
matches fetch('POST /a/write/servers', headers => ['Origin: https://a.test']), { status => 403, body => qr/"forbidden"/ };
