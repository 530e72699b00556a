# One stalled server costs only its own tasks. The first server of the fleet holds each request.

use experimental 'signatures';
use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;
use Test::Fanout::Spool;
use Test::Fanout::Tools;
use Test::Fanout::Workers;

add_block_preprocessor(sub {
    my $block = shift;
    $block->set_value(fleet              => 3);
    $block->set_value(worker_connections => $block->worker_connections // 128);
    $block->set_value(backend => $block->backend // q{'*' => sub ($request) { $request->{server} eq $ENV{TEST_NGINX_FLEET_1} ? gate : (), reply }});
    $block->set_value(config => $block->config . <<'END');
    location /proxy   { proxy_pass http://$TEST_NGINX_FLEET_3/proxy; }
    location /admin/  { fanout_admin; }
    location /metrics { fanout_metrics; }
END
});

sub got ($number) { scalar grep { $_->{server} eq $ENV{"TEST_NGINX_FLEET_$number"} } backend->requests->@* }
sub shed ()       { samples(fetch('/metrics')->{body})->{'fanout_tasks_shed_total{location="/"}'} }

# Sends requests one by one, each once the last has reached the second server, and returns their
# clients. After the first few, it waits until the module knows that the first server has stalled.
sub purge ($count) {
    my $before = got 2;
    return map {
        my ($client, $all) = (start("PURGE /$_"), $before + $_);
        wait_until "purge $_ has arrived", sub { got(2) == $all };
        wait_until 'a server has stalled', sub { fetch('/admin/servers')->{body} =~ /stalled/ } if $_ == 3;
        $client;
    } 1 .. $count;
}

our $SHED = { error => 'unavailable', sent => false, message => qr/^shed while it waited for a stalled server/ };

run_blocks;

__DATA__

=== clients that wait for a hung server give way, and each task that is shed is reported and counted
--- config
    location / { fanout_each http://fleet; }
--- scenario
my @clients = ::purge(55);
is ::shed, 0, 'nothing is shed while there is room';
push @clients, ::purge(145);
is fetch('/proxy')->{status}, 200;

backend->release;
my @results = map { $_->json->{results} } @clients;
my @shed    = grep { !$_->{ok} } map { $_->{'$TEST_NGINX_FLEET_1'} } @results;
matches \@shed, [ ($::SHED) x (200 - ::got(1)) ];
cmp_ok scalar @shed, '>', 100;
is ::shed, @shed;
is scalar(grep { $_->{ok} } map { $_->@{ '$TEST_NGINX_FLEET_2', '$TEST_NGINX_FLEET_3' } } @results), 400;
matches servers('fleet'), { '$TEST_NGINX_FLEET_1' => { in_flight => 0, waiting => 0 } };
is nginx->log_lines(qr/\[alert\]/), 0;



=== the same over HTTP/2, where no lack of connections holds the tasks back
--- needs: has_module('Protocol::HTTP2')
--- streams: 1000
--- config
    location / { fanout_each http://fleet http_version=2; }
--- scenario
my @clients = ::purge(200);
backend->release;
matches [ grep { !$_->{ok} } map { $_->json->{results}{'$TEST_NGINX_FLEET_1'} } @clients ], [ ($::SHED) x (200 - ::got(1)) ];



=== they give way to the clients of another location too
--- config
    location /     { fanout_each http://fleet; }
    location /held { proxy_pass http://$TEST_NGINX_FLEET_1; }
--- scenario
my @clients = ::purge(55);
my $sent    = ::got(1);
my @others  = map { my $client = start '/held'; backend->wait_for(in_flight => $sent + $_); $client } 1 .. 20;
cmp_ok ::shed, '>', 0;
backend->release;
is $_->response->{status}, 200 for @others;



=== a server that drops SYNs
--- http_config
    upstream nodes { server $TEST_NGINX_STALLED; server $TEST_NGINX_FLEET_2; }
--- config
    location / { fanout_each http://nodes; fanout_connect_timeout 1h; }
--- scenario
my @clients = ::purge(200);
matches $clients[100]->json->{results}, { '$TEST_NGINX_STALLED' => $::SHED, '$TEST_NGINX_FLEET_2' => { ok => true } };
is fetch('/proxy')->{status}, 200;
nginx->signal('TERM');
nginx->wait_for_exit(nginx->worker // 0);



=== detached jobs give way, so that no client gets a 503
--- worker_connections: 1024
--- http_config
    fanout_max_detached 32;
--- config
    fanout_require 0;
    fanout_stragglers detach;
    location / { fanout_each http://fleet; }
--- scenario
is_deeply [ map { $_->response->{status} } ::purge(100) ], [ (202) x 100 ];
backend->release;
wait_until 'each task was sent or shed', sub { ::got(1) + ::shed == 100 };
cmp_ok ::shed, '>', 60;
nginx->wait_for_log(qr/failed: unavailable: $TEST_NGINX_FLEET_1: shed while/);



=== a job that has tasks only for a stalled server is refused, and never shed after its 202
--- worker_connections: 1024
--- http_config
    fanout_max_detached 32;
--- config
    location / { fanout_task a http://$arg_host/; fanout_require 0; fanout_stragglers detach; }
--- scenario
fetch '/?host=$TEST_NGINX_FLEET_1' for 1 .. 20;
fetch '/?host=fleet';
wait_until 'a server has stalled', sub { fetch('/admin/servers')->{body} =~ /stalled/ };
my $accepted = grep { fetch('/?host=$TEST_NGINX_FLEET_1')->{status} == 202 } 1 .. 30;
cmp_ok $accepted, '<', 11;
is fetch('/?host=$TEST_NGINX_FLEET_2')->{status}, 202, 'a healthy host still finds room';
backend->release;
wait_until 'all are sent', sub { ::got(1) == 21 + $accepted };
is ::shed, 0;



=== stored tasks go to the spool instead, and none is lost
--- spool
--- config
    location / { fanout_each http://fleet; fanout_stragglers persist; }
--- scenario
my @clients = ::purge(200);
matches $clients[100]->json, { job => qr/./, results => { '$TEST_NGINX_FLEET_1' => { error => 'pending' } } };
backend->release;
wait_until 'all are delivered', sub { ::got(1) == 200 && pending_tasks == 0 };



=== a client that has left frees its slot, while its tasks go on
--- config
    location / { fanout_each http://fleet; }
--- scenario
my $descriptors = nginx->descriptors;
$_->leave for ::purge(50);
wait_until 'nginx has seen them go', sub { 50 == (() = nginx->access_log =~ /" 499 /g) };
cmp_ok nginx->descriptors, '<', $descriptors + ::got(1) + 10;
backend->release;
wait_until 'all are sent', sub { ::got(1) == 50 };
is backend->stats->{closed_by_peer}, 0;



=== a client that closes only its sending side still gets the prompt answer to a write
--- config
    location / { fanout_task a http://$TEST_NGINX_FLEET_2/ forward; }
--- scenario
my $client = start 'PURGE /';
shutdown $client->{socket}, 1;
is $client->json->{succeeded}, 1;



=== a hung server with most runners holds up no later server of its upstream
--- worker_connections: 1024
--- http_config
    fanout_max_runners 16;
    upstream nodes { server $TEST_NGINX_FLEET_1; server $TEST_NGINX_STALLED; server $TEST_NGINX_FLEET_2; }
--- config
    location / { fanout_each http://nodes; fanout_ignore_client_abort off; }
--- scenario
my @clients = ::purge(50);
is ::got(2), 50;
$_->reset for @clients;



=== single tasks turn away from a hung server before it has all runners of its host
--- worker_connections: 1024
--- http_config
    fanout_max_runners 32;
--- config
    location / { fanout_map $arg_ids http://fleet/; }
--- scenario
my $ids     = join ',', 1 .. 12;
my @clients = start "/?ids=$ids";
wait_until 'a server has stalled', sub { fetch('/admin/servers')->{body} =~ /stalled/ };
for my $count (2 .. 20) {
    push @clients, start "/?ids=$ids";
    backend->wait_for(requests => 12 * $count);
}
cmp_ok ::got(1), '<=', 20;
is fetch_json("/?ids=$ids")->{succeeded}, 12;
backend->release;



=== a slow server that keeps answering may have more than half of the slots
--- http_config
    fanout_max_runners 1000;
--- backend
'*' => [ delay(0.6), reply ]
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_FLEET_1/; }
--- scenario
is fetch_json('/?ids=' . join ',', 1 .. 160)->{succeeded}, 160;
matches backend->stats->{peak}, sub { $_ > 80 && $_ <= 96 };



=== the servers of one upstream that all hang leave connections for another host
--- http_config eval
'fanout_max_runners 1000; upstream partitioned {' . CORE::join('', map {"server 127.0.1.$_:\$TEST_NGINX_PORT_1;"} 1 .. 100) . '}'
--- config
    location /all { fanout_each http://partitioned; }
    location /    { fanout_task a http://$TEST_NGINX_FLEET_2/; }
--- scenario
my @listeners = map { IO::Socket::IP->new(LocalAddr => "127.0.1.$_:$TEST_NGINX_PORT_1", Listen => 9) or die $@ } 1 .. 100;
my $client    = start '/all';
wait_until 'some tasks wait', sub { grep { $_->{waiting} } values servers('partitioned')->%* };
is fetch('/')->{status}, 200;
$client->reset;
