# fanout_retries: what is tried again, how often, and when.

use lib 't/lib';
use Test::Fanout;

sub result { fetch_json(shift)->{results}{a} }

run_blocks;

__DATA__

=== nothing is retried by default
--- backend
'/' => reply(503)
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; }
--- request
GET /
--- error_code: 502
--- json
results => { a => { status => 503, attempts => undef } }
--- received
{ path => '/' }



=== network errors, timeouts, 429, 502, 503 and 504 are retried; nothing else is
--- http_config
    fanout_keepalive 0;
--- backend
my %first = (
    close => hangup, reset => reset_connection, hang => hang, big => reply(200, 'x' x 2000),
    cut => [ raw("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut"), hangup ],
    map { $_ => reply($_, 'first') } 400, 404, 429, 500, 501, 502, 503, 504
);
map { ("/$_" => in_turn($first{$_}, reply(200, 'second'))) } keys %first
--- config
    fanout_retries 3 backoff=1ms;
    fanout_max_body 1k;
    location /     { fanout_task a http://$TEST_NGINX_BACKEND; }
    location /hang { fanout_task a http://$TEST_NGINX_BACKEND timeout=700ms; }
--- scenario
matches result("/$_"), { ok => true, attempts => 2, body => 'second' }, "$_ is" for qw(close reset hang cut 429 502 503 504);
is nginx->log_lines(qr/\[error\].*fanout task/), 0, 'a task that succeeded in the end is not logged as failed';
matches result("/$_"), { ok => false, attempts => undef }, "$_ is not" for qw(400 404 500 501 big);



=== retries run out, and the last answer is reported and logged once
--- backend
'/busy' => in_turn(reply(502, 'one'), reply(504, 'two'), reply(503, 'three'))
--- config
    fanout_retries 2 backoff=1ms;
    location /busy    { fanout_task a http://$TEST_NGINX_BACKEND; }
    location /refused { fanout_task a http://$TEST_NGINX_REFUSED; }
    location /more    { fanout_task a http://$TEST_NGINX_REFUSED retries=4; }
    location /none    { fanout_task a http://$TEST_NGINX_REFUSED retries=0; }
--- scenario
matches result('/busy'), { ok => false, status => 503, body => 'three', attempts => 3 };
is backend->stats->{requests}, 3;
is nginx->log_lines(qr/fanout task "a" failed/), 1;
matches result('/refused'), { error => 'connect', attempts => 3 };
matches result('/more'),    { error => 'connect', attempts => 5 };
matches result('/none'),    { error => 'connect', attempts => undef };



=== a status that counts as success is not retried
--- backend
'/' => reply(503)
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND retries=2; fanout_success 503; }
--- request
GET /
--- received
{ path => '/' }



=== POST, PATCH and LOCK are sent twice only with non_idempotent
--- backend
'*' => reply(503)
--- config
    fanout_retries 1 backoff=1ms;
    location /safe    { fanout_task a http://$TEST_NGINX_BACKEND forward; }
    location /always  { fanout_task a http://$TEST_NGINX_BACKEND forward; fanout_retries 1 backoff=1ms non_idempotent; }
    location /refused { fanout_task a http://$TEST_NGINX_REFUSED forward; }
--- scenario
for my $method (qw(POST PATCH LOCK PUT DELETE)) {
    fetch "$method /$_/$method", body => 'payload' for qw(safe always);
    matches backend->requests("/safe/$method"), [ ({ body => 'payload' }) x ($method =~ /PUT|DELETE/ ? 2 : 1) ], $method;
    matches backend->requests("/always/$method"), [ ({ body => 'payload' }) x 2 ], "$method, non_idempotent";
}
is result('POST /refused')->{attempts}, 2, 'a POST that was never sent may be tried again';



=== the backoff grows, and Retry-After is honoured
--- backend
'/backoff' => reply(503), '/after' => in_turn(reply(429, '', 'Retry-After: 1'), reply),
'/nonsense' => in_turn((map { reply(503, '', "Retry-After: $_") } 'soon', '-1', 'Wed, 21 Oct 2015 07:28:00 GMT'), reply),
'/never' => reply(503, 'busy', 'Retry-After: 18446744073709551615')
--- config
    location /        { fanout_task a http://$TEST_NGINX_BACKEND; fanout_retries 3 backoff=1ms; }
    location /backoff { fanout_task a http://$TEST_NGINX_BACKEND; fanout_retries 6 backoff=10ms; }
    location /never   { fanout_task a http://$TEST_NGINX_BACKEND retries=1; fanout_timeout 1s; }
--- scenario
my %client = map { $_ => start "/$_" } qw(backoff after nonsense never);
matches +{ map { $_ => $client{$_}->json->{results}{a} } keys %client }, {
    backoff  => { attempts => 7 },
    after    => { ok => true,  attempts => 2 },
    nonsense => { ok => true,  attempts => 4 },
    never    => { ok => false, attempts => undef },
};
my $span = sub ($path) { my $all = backend->requests($path); $all->[-1]{time} - $all->[0]{time} };
cmp_ok $span->('/after'),   '>', 0.95, 'seconds between the two attempts';
cmp_ok $span->('/backoff'), '>', 0.15, 'seconds, where six waits of 10ms would take 0.06';



=== the resend after a stale connection uses up no retry
--- backend
'/' => in_turn(reply, hangup, reply(503), reply)
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; fanout_retries 1 backoff=1ms; }
--- scenario
matches result('/'), { ok => true, attempts => undef };
matches result('/'), { ok => true, attempts => 2 };
is backend->stats->{requests}, 4;



=== attempts that fail at once do not hold the worker
--- config
    location /ping { return 204; }
    location /     { fanout_task a http://unix:$TEST_NGINX_SANDBOX/absent.sock; fanout_retries 1000000000 backoff=0; fanout_timeout 1h; }
--- scenario
my $client = start '/';
sleep 0.05;
is fetch('/ping')->{status}, 204;



=== on= replaces what is retried, but never lets a POST go twice
--- backend
'/hang' => hang, map { ("/$_" => reply($_)) } 409, 429, 500
--- config
    fanout_retries 1 backoff=1ms on=connect,409,5xx,rejected;
    location /        { fanout_task a http://$TEST_NGINX_BACKEND forward timeout=300ms; }
    location /refused { fanout_task a http://$TEST_NGINX_REFUSED forward; }
--- scenario
my %attempts = ('GET /409' => 2, 'GET /500' => 2, 'GET /429' => 1, 'GET /hang' => 1, 'POST /500' => 1, 'POST /refused' => 2);
is fetch_json($_)->{results}{a}{attempts} // 1, $attempts{$_}, $_ for sort keys %attempts;



=== max= caps the pause, and Retry-After too
--- backend
'/' => in_turn(reply(503), reply(503, '', 'Retry-After: 3600'), reply)
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; fanout_retries 2 backoff=1h max=5ms; }
--- request
GET /
--- json
results => { a => { ok => true, attempts => 3 } }



=== each location has a budget of its own
--- backend
'*' => reply(503)
--- config
    fanout_retries 3 backoff=1ms budget=20%;
    fanout_concurrency 200;
    location /one { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/one; }
    location /two { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/two; }
--- scenario
for my $path ('/one', '/two') {
    my $start = time;
    is fetch_json("$path?ids=" . join ',', 1 .. 200)->{failed}, 200;
    my $retries = backend->requests($path)->@* - 200;
    ok $retries >= 40 + 10 && $retries <= 40 + 10 * (2 + time - $start), "$retries retries";
}



=== a POST whose task timeout ended it while connecting is retried
--- http_config
    upstream pair { server $TEST_NGINX_STALLED; server $TEST_NGINX_BACKEND; }
--- config
    location / { fanout_task a http://pair method=POST timeout=300ms retries=1; }
--- request
GET /
--- json
results => { a => { ok => true, attempts => 2 } }
