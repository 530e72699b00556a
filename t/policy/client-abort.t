# Clients that leave before the answer: fanout_ignore_client_abort.

use lib 't/lib';
use Test::Fanout;

add_block_preprocessor(sub {
    my $block = shift;
    $block->set_value(fleet   => 3);
    $block->set_value(backend => $block->backend // q{'*' => [ gate, reply ]});
    $block->set_value(config  => $block->config  // <<'END');
    fanout_concurrency 2;
    location /ping   { return 204; }
    location /       { fanout_each http://fleet; }
    location /on     { fanout_each http://fleet; fanout_ignore_client_abort on; }
    location /off    { fanout_each http://fleet; fanout_ignore_client_abort off; }
    location /writes { fanout_each http://fleet name=read; fanout_task write http://fleet method=DELETE; }
    location /reads  { fanout_each http://fleet method=GET; }
END
});

# The ways to leave. Each sends a request and returns the code that abandons it.
my %LEAVE = (
    'close'            => sub { my $client = start shift; sub { $client->leave } },
    'reset'            => sub { my $client = start shift; sub { $client->reset } },
    'HTTP/2 close'     => sub { my $client = http2_client; $client->request(shift); sub { $client->leave } },
    'HTTP/2 RST_STREAM' => sub { my $client = http2_client; my $stream = $client->request(shift); sub { $client->cancel($stream) } },
);

# Returns how many tasks reached the servers, for each way to leave.
sub tasks_sent {
    my ($request, $tasks) = @_;
    my %sent;
    for my $way (sort keys %LEAVE) {
        my $before = backend->stats->{requests};
        my $leave  = $LEAVE{$way}->($request);
        backend->wait_for(in_flight => 2);
        $leave->();
        fetch '/ping' for 1, 2;    # by now the worker has seen the client go

        wait_until 'the fan-out has ended', sub {
            backend->release('', 1);
            fetch '/ping';
            my $stats = backend->stats;
            $sent{$way} = $stats->{requests} - $before;
            return $sent{$way} >= $tasks && !$stats->{in_flight};
        };
    }
    return \%sent;
}

sub sends {
    my ($request, $tasks) = @_;
    is_deeply tasks_sent($request, $tasks), { map { $_ => $tasks } keys %LEAVE }, "$request sends $tasks tasks";
}

run_blocks;

__DATA__

=== by default, reads stop with the client
--- scenario
sends $_, 2 for '/', 'HEAD /', 'OPTIONS /', 'POST /reads';
is backend->stats->{closed_by_peer}, 32, 'and each task in flight had its connection closed';
is scalar(() = nginx->access_log =~ /" 499 /g), 16;



=== by default, writes go on
--- scenario
sends $_, 3 for 'POST /', 'PURGE /';
sends '/writes', 4;
is backend->stats->{closed_by_peer}, 0;



=== on and off
--- scenario
sends '/on', 3;
is backend->stats->{closed_by_peer}, 0;
sends 'POST /off', 2;
is backend->stats->{closed_by_peer}, 8;



=== one HTTP/2 stream is cancelled and its neighbour is answered
--- scenario
my $client = http2_client;
my ($cancelled, $kept) = map { $client->request('/') } 1, 2;
backend->wait_for(in_flight => 4);
$client->cancel($cancelled);
backend->wait_for(in_flight => 2);
backend->release;
is decode_json($client->response($kept)->{body})->{succeeded}, 3;



=== a pipelined request is not taken for a client that left
--- scenario
my $client = start '/';
backend->wait_for(in_flight => 2);
$client->request('/');
fetch '/ping';
backend->release;
is $client->json->{succeeded}, 3 for 1, 2;



=== a client that left before its request was read
--- scenario
my $worker = nginx->worker;
kill STOP => $worker;
start($_)->leave for '/', 'POST /off';
kill CONT => $worker;
wait_until 'both have ended', sub { 2 == (() = nginx->access_log =~ /" 499 /g) };
backend->wait_for(open => 0);



=== writes that go on keep their deadline and log their failures
--- config
    location / { fanout_each http://fleet; fanout_timeout 700ms; }
--- scenario
my $client = start 'POST /';
backend->wait_for(in_flight => 3);
$client->reset;
backend->wait_for(open => 0);
nginx->wait_for_log(qr/fanout task "127\S+" failed/, 3);



=== clients reset, then servers close without answering: nothing is left behind
--- backend
'*' => [ gate, hangup ]
--- scenario
my $descriptors = nginx->descriptors;
my $round       = sub () {
    my @clients = map { start($_, body => 'x' x 20_000) } ('GET /', 'POST /') x 50;
    backend->wait_for(in_flight => 200);
    $_->reset for @clients;
    wait_until 'all is closed', sub { backend->release('', 200); nginx->descriptors == $descriptors };
    backend->wait_for(open => 0);
};
$round->() for 1 .. 3;
my $memory = nginx->memory;
$round->() for 1 .. 10;
is nginx->descriptors, $descriptors;
cmp_ok nginx->memory - $memory, '<', 3000, 'KiB, after 20,000 KiB of request bodies' if !nginx->sanitized;



=== a write goes on from its temporary file after nginx has ended the request
--- config
    location /ping { return 204; }
    location /     { fanout_each http://fleet; fanout_concurrency 2; client_body_in_file_only clean; }
--- scenario
my $client = http2_client;
my $stream = $client->request('PUT /', body => 'x' x 16_000);
backend->wait_for(in_flight => 2);
$client->cancel($stream)->reset;
fetch '/ping' for 1, 2;
backend->release;
backend->wait_for(requests => 3);
matches backend->requests, [ ({ body => 'x' x 16_000 }) x 3 ];
