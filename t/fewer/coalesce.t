# Tasks that share one attempt.

use lib 't/lib';
use Test::Fanout;

use experimental 'signatures';

# Starts the requests in order. Each has a task "mark", which shows that its other task has begun.
sub begin (@requests) {
    return map {
        my ($before, $client) = (scalar backend->requests('/mark')->@*, start(ref $_ ? @$_ : $_));
        wait_until 'the request has begun', sub { backend->requests('/mark')->@* > $before };
        $client;
    } @requests;
}

sub results (@clients) { [ map { $_->json->{results}{a} } @clients ] }

sub sent ($path = '/') { scalar backend->requests($path)->@* }

run_blocks;

__DATA__

=== tasks of any location wait for one attempt, and later ones make another
--- backend
'/' => [ gate, reply_json('{"n":1}', 200, 'Cache-Control: private', 'X-Own: yes') ]
--- config
    location /json { fanout_task a http://$TEST_NGINX_BACKEND/ coalesce; fanout_task mark http://$TEST_NGINX_BACKEND/mark; }
    location /raw  { fanout_task a http://$TEST_NGINX_BACKEND/ coalesce; fanout_task mark http://$TEST_NGINX_BACKEND/mark hidden; fanout_format raw; }
    location /if   { fanout_task a http://$TEST_NGINX_BACKEND/ coalesce 'success_if=.n == 2'; fanout_task mark http://$TEST_NGINX_BACKEND/mark; }
--- scenario
my ($raw, @others) = reverse ::begin qw(/if /json /json /raw);
backend->release;
matches ::results(@others), [ ({ ok => true, body => { n => 1 }, cache => 'shared' }) x 2, { rejected => true, cache => undef } ];
matches $raw->response, { body => '{"n":1}', headers => { 'x-own' => 'yes' } };
is ::sent, 1;
matches fetch_json('/json'), { results => { a => { cache => undef } } };
is ::sent, 2;



=== the attempt outlives the request that began it, and ends with the last one
--- backend
'/' => [ gate, reply(200, 'late') ], '/hang' => hang
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/$arg_p coalesce; fanout_task mark http://$TEST_NGINX_BACKEND/mark; }
    location /metrics { fanout_metrics; }
--- scenario
my $left = sub { my $count = shift; wait_until "$count have left", sub { fetch('/metrics')->{body} =~ /status="499"\} $count$/m } };
my ($first, $second) = ::begin qw(/ /);
$first->leave;
$left->(1);
backend->release;
matches ::results($second), [ { body => 'late', cache => 'shared' } ];
is ::sent, 1;

my @clients = ::begin(('/?p=hang') x 3);
like fetch('/metrics')->{body}, qr/^fanout_tasks_in_flight 1$/m;
$_->leave for @clients;
backend->wait_for(closed_by_peer => 1);
like fetch('/metrics')->{body}, qr/^fanout_tasks_in_flight 0$/m;



=== each has its own deadline, and an attempt that is older than that takes no new task
--- backend
'/' => in_turn([ gate, reply(200, 'old') ], reply(200, 'new'))
--- config
    location /patient { fanout_task a http://$TEST_NGINX_BACKEND/ coalesce; fanout_task mark http://$TEST_NGINX_BACKEND/mark; }
    location /hasty   { fanout_task a http://$TEST_NGINX_BACKEND/ coalesce timeout=1s retries=1; fanout_task mark http://$TEST_NGINX_BACKEND/mark; }
--- scenario
my ($hasty, $patient) = ::begin qw(/hasty /patient);
matches ::results($hasty), [ { body => 'new', attempts => 2 } ];
backend->release;
matches ::results($patient), [ { body => 'old', cache => 'shared' } ];



=== a failure is shared, and each has its own retries
--- backend
'/' => in_turn([ gate, reply(503) ], reply(200, 'good')), '/cut' => [ gate('cut'), hangup ]
--- config
    fanout_set_header Connection close;
    location /once  { fanout_task a http://$TEST_NGINX_BACKEND/$arg_p coalesce; fanout_task mark http://$TEST_NGINX_BACKEND/mark; }
    location /again { fanout_task a http://$TEST_NGINX_BACKEND/ coalesce retries=1; fanout_task mark http://$TEST_NGINX_BACKEND/mark; }
--- scenario
my @clients = ::begin qw(/once /again /once /once?p=cut /once?p=cut);
backend->release;
backend->release('cut');
matches ::results(@clients), [
    { status => 503, cache => undef }, { body => 'good', attempts => 2 }, { status => 503, cache => 'shared' },
    { error => 'protocol', cache => undef }, { error => 'protocol', cache => 'shared' },
];
is_deeply [ ::sent, ::sent '/cut' ], [ 2, 1 ];



=== a retry goes to another server, and so does a failover
--- fleet: 2
--- http_config
    upstream some { server $TEST_NGINX_REFUSED; server $TEST_NGINX_BACKEND; }
--- backend
'/' => in_turn(reply(503), echo)
--- config
    location /retry { fanout_task a http://fleet/ coalesce retries=1 hash=same; }
    location /over  { fanout_task a http://some/over cache=1h; }
--- scenario
matches fetch_json('/retry'), { succeeded => 1 };
isnt backend->requests->[0]{server}, backend->requests->[1]{server};
matches fetch_json('/over'), { succeeded => 1 };
ok nginx->log_lines(qr/attempt of task "a" failed: connect/);



=== the others send their own request if the response is not for them
--- backend
'*' => sub ($request) {
    my %head = (cookie => 'Set-Cookie: a=1', private => 'Cache-Control: private', vary => 'Vary: X-User');
    my $kind = substr $request->{path}, 1;
    return reply(200) if $kind eq 'mark';
    gate, reply($kind =~ /^\d+$/ ? $kind : 200, $request->{headers}{'x-user'} . ($kind eq 'large' ? 'x' x 2000 : ''), $head{$kind} // ());
}
--- config
    location /whole { fanout_task a http://$TEST_NGINX_BACKEND/$arg_p forward coalesce; fanout_task mark http://$TEST_NGINX_BACKEND/mark; }
    location /small { fanout_task a http://$TEST_NGINX_BACKEND/$arg_p forward coalesce; fanout_task mark http://$TEST_NGINX_BACKEND/mark; fanout_max_body 1k; }
    location /keyed { fanout_task a http://$TEST_NGINX_BACKEND/$arg_p forward coalesce cache_key=all; fanout_task mark http://$TEST_NGINX_BACKEND/mark; }
--- scenario
my $as = sub { [ $_[0], headers => ["X-User: $_[1]"] ] };
my @personal = ::begin map { $as->("/keyed?p=$_", 'ann'), $as->("/keyed?p=$_", 'bob') } qw(cookie private vary 403 404);
my @cookie   = ::begin map { $as->('/whole?p=cookie', 'ann') } 1 .. 2;
my @limits   = ::begin map { $as->("/$_?p=large", 'ann') } qw(small whole);
my @public   = ::begin map { $as->('/keyed?p=public', $_) } qw(ann bob);
my @down     = ::begin map { $as->('/keyed?p=500', $_) } qw(ann bob);
backend->release;
matches ::results(@down),     [ { status => 500, body => 'ann' }, { status => 500, body => undef, cache => 'shared' } ];
matches ::results(@personal), [ map { +{ body => $_, cache => undef } } (qw(ann bob)) x 5 ];
matches ::results(@cookie),   [ ({ ok => true, cache => undef }) x 2 ];
matches ::results(@limits),   [ { error => 'too_large' }, { ok => true, cache => undef } ];
matches ::results(@public),   [ { body => 'ann' }, { body => 'ann', cache => 'shared' } ];



=== tasks that wait hold no runner
--- http_config
    fanout_max_runners 4;
--- backend
'/' => [ gate, reply(200) ], '/two' => [ gather(2), reply(200) ]
--- config
    location /      { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/ coalesce; }
    location /other { fanout_map 1,2 http://$TEST_NGINX_BACKEND/two; }
--- scenario
my $waiting = start '/?ids=' . join ',', 1 .. 50;
backend->wait_for(requests => 1);
is fetch_json('/other')->{succeeded}, 2;
backend->release;
is $waiting->json->{succeeded}, 50;
is ::sent, 1;



=== the wait for a turn under fanout_rate does not count against anybody's timeout
--- config
    location / { fanout_map a,b,c,d http://$TEST_NGINX_BACKEND/$arg_p coalesce rate=1r/s timeout=700ms; }
--- scenario
is fetch_json("/?p=$_")->{succeeded}, 4 for qw(first second);
is backend->stats->{requests}, 2;



=== a shared attempt carries the trace of the request that began it, and goes on through a reload
--- backend
'/' => [ gate, reply(200) ]
--- config
    fanout_trace http://$TEST_NGINX_BACKEND;
    location / { fanout_task a http://$TEST_NGINX_BACKEND/ coalesce; fanout_task mark http://$TEST_NGINX_BACKEND/mark; }
--- scenario
my @clients = ::begin map { [ '/', headers => [ 'traceparent: 00-' . $_ x 32 . '-' . 2 x 16 . '-01' ] ] } 1, 3;
my $old = nginx->reload;
backend->release;
matches ::results(@clients), [ { ok => true }, { ok => true, cache => 'shared' } ];
matches backend->requests('/'), [ { headers => { traceparent => qr/^00-1{32}-/ } } ];
nginx->wait_for_exit($old);
