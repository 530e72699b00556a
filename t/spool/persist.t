# fanout_stragglers persist and fanout_job: what is stored, sent and reported.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;
use Test::Fanout::Spool;

use List::Util qw(max uniq);

run_blocks;

__DATA__

=== the answer names its job, whose report any worker gives as it goes on
--- spool
--- workers: 2
--- backend
'/a' => reply(200, 'a body', 'ETag: "1"'),
'/b' => [ gate, reply(404) ]
--- config
    location / {
        fanout_map a,b http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 0;
        fanout_stragglers persist;
        fanout_report_headers ETag;
    }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- request
POST /
--- error_code: 202
--- response_headers_like
Fanout-Job: [0-9a-f]{48}
--- json
job => qr/^[0-9a-f]{48}$/, results => { a => { error => 'pending' }, b => { error => 'pending' } }, unfinished => 2
--- scenario
my $id = decode_json(answer)->{job};
my $first = exactly { ok => true, status => 200, start_ms => qr/\d/, time_ms => qr/\d/, headers => { etag => ['"1"'] } };
matches job_when($id, sub { $_->{succeeded} }),
    exactly { job => $id, done => false, results => { a => $first, b => { ok => false, error => 'pending' } }, succeeded => 1, failed => 0, unfinished => 1 };

backend->release;
matches finished_job($id), { results => { a => $first, b => { ok => false, status => 404 } }, succeeded => 1, failed => 1, unfinished => 0 };
matches fetch("/jobs/$id"), { status => 200, headers => { 'content-type' => 'application/json', 'cache-control' => 'no-store' } };
nginx->wait_for_log(qr/detached fanout finished: 1 succeeded, 1 failed/);

my $guess = ($id =~ /^0/ ? 1 : 0) . substr $id, 1;
matches fetch("/jobs/$_"), { status => 404, body => qr/"code":"not_found"/ }, "no job $_" for $guess, uc "$id" . 'A', 'x', '0' x 48;



=== a retry from the spool is the same request, with the same key
--- spool
--- backend
'*' => in_turn(reply(503), reply(503), reply(200))
--- config
    client_body_buffer_size 1k;
    location /send {
        fanout_task t http://$TEST_NGINX_BACKEND forward;
        fanout_set_header X-From $arg_from;
        fanout_require 0;
        fanout_stragglers persist;
        fanout_retries 5 backoff=1ms;
    }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my $body = join '', map { pack 'N', $_ * 2_654_435_761 % 2**32 } 1 .. 200_000;
my $id   = post_job 'POST /send/a%2Fb?from=me', headers => [ "X-Bytes: \xff\xfe", 'X-Twice: 1', 'X-Twice: 2' ], body => $body;
matches finished_job($id), { results => { t => { ok => true, attempts => 3 } } };

my @requests = backend->requests->@*;
matches $requests[0], { target => '/send/a%2Fb?from=me', headers => { 'x-from' => 'me', 'x-bytes' => "\xff\xfe", 'fanout-depth' => 1 } };
like $requests[0]{headers}{'idempotency-key'}, qr/^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$/;
is_deeply [ map { $_->{head} } @requests ], [ ($requests[0]{head}) x 3 ];
is scalar(grep { $_->{body} eq $body } @requests), 3;



=== each task has a key of its own, unless its request has one
--- spool
--- fleet: 2
--- backend
'*' => reply(503)
--- config
    location / { fanout_each http://fleet; fanout_require 0; fanout_stragglers persist; fanout_retries 1 backoff=1ms; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
matches finished_job(post_job '/plain'), { failed => 2, results => { map { $_ => { status => 503, attempts => 2 } } backend->fleet } } for 1, 2;
my %keys;
$keys{"$_->{server} $_->{headers}{'idempotency-key'}"}++ for backend->requests('/plain')->@*;
is_deeply [ values %keys ], [ 2, 2, 2, 2 ];
is scalar(uniq map { (split)[1] } keys %keys), 4;

finished_job(post_job '/own', headers => ['idempotency-KEY: mine']);
matches backend->requests('/own'), [ ({ headers => { 'idempotency-key' => 'mine' } }) x 4 ];



=== a quorum retries while its client waits, and the rest completes later
--- spool
--- backend
'/flaky' => in_turn(reply(503), reply(200)),
'/late'  => in_turn(reply(503), reply(503), reply(503), [ gate, reply(200) ])
--- config
    location / {
        fanout_map ok,flaky,late http://$TEST_NGINX_BACKEND/$fanout_item method=PUT;
        fanout_require majority;
        fanout_stragglers persist;
        fanout_retries 9 backoff=5ms;
    }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- request
PUT /
--- json
results => { ok => { ok => true }, flaky => { ok => true, attempts => 2 }, late => { error => 'pending' } }
--- scenario
backend->release;
matches finished_job(decode_json(answer)->{job}), { succeeded => 3, results => { flaky => { attempts => 2 }, late => { attempts => 4 } } };
is backend->stats->{requests}, 7;



=== a quorum whose client leaves goes to the spool
--- spool
--- config
    location / { fanout_task t http://$TEST_NGINX_REFUSED/; fanout_stragglers persist; fanout_retries 9 backoff=1h; fanout_timeout 24h; }
    location = /metrics { fanout_metrics; }
--- scenario
my $client = start('POST /');
nginx->wait_for_log(qr/attempt of task "t" failed/);
like fetch('/metrics')->{body}, qr/^fanout_tasks_queued 1$/m;
$client->leave;
wait_until 'the task has left the worker', sub { fetch('/metrics')->{body} =~ /^fanout_tasks_queued 0$/m };
nginx->wait_for_exit(nginx->reload);
ok wait_until 'the next worker has it', sub { pending_tasks == 1 };



=== tasks that wait for a retry are not detached, and do not hold up a reload
--- spool
--- http_config
    fanout_max_detached 2;
--- config
    fanout_require 0;
    location /store  { fanout_task t http://$TEST_NGINX_REFUSED/; fanout_stragglers persist; fanout_retries 9 backoff=1h; fanout_timeout 24h; }
    location /detach { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_stragglers detach; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
    location = /metrics { fanout_metrics; }
--- scenario
my @ids = map { $_->json->{job} } map { start('/store') } 1 .. 50;
matches job_when($_, sub { $_->{results}{t}{message} =~ /retry/ }),
    { done => false, unfinished => 1, results => { t => { error => 'pending', message => qr/^waits for a retry after connect: .*refused/i } } } for @ids;
wait_until 'all are counted', sub { pending_tasks == 50 };
like fetch('/metrics')->{body}, qr/^fanout_detached 0$/m;
unlike fetch('/metrics')->{body}, qr/^fanout_tasks_total.* [1-9]/m, 'none has ended';
is fetch('/detach')->{status}, 202;

nginx->wait_for_exit(nginx->reload);
wait_until 'they are counted once', sub { pending_tasks == 50 };



=== a server that hangs keeps few jobs in memory, and delays no other
--- spool
--- http_config
    fanout_max_detached 16;
--- fleet: 2
--- backend
'*' => sub ($request) { $request->{server} eq $ENV{TEST_NGINX_FLEET_1} ? gate : (), reply(200) }
--- config
    location / { fanout_each http://fleet; fanout_require 0; fanout_stragglers persist; }
    location = /metrics { fanout_metrics; }
--- scenario
is fetch("/$_")->{status}, 202 for 1 .. 100;
wait_until 'the healthy server has had all', sub { 100 == grep { $_->{server} eq '$TEST_NGINX_FLEET_2' } backend->requests->@* };
ok wait_until 'four jobs are left in memory', sub { fetch('/metrics')->{body} =~ /^fanout_detached 4\n.*^fanout_spool_pending 100$/ms };
backend->wait_for(in_flight => 4 + 8);

backend->release;
wait_until 'all are delivered', sub { pending_tasks == 0 };
is backend->stats->{requests}, 200, 'each of them once';



=== after a quorum, an attempt that finds no room is dropped and made again from the spool
--- spool
--- http_config
    fanout_max_detached 0;
--- backend
'/late' => [ gate, reply(200) ],
'/ok'   => [ gate('ok'), reply(200) ]
--- config
    location / { fanout_map ok,late http://$TEST_NGINX_BACKEND/$fanout_item method=POST; fanout_require 1; fanout_stragglers persist; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my $client = start('/');
backend->wait_for(in_flight => 2);
backend->release('ok');
my $id = $client->json->{job};
backend->wait_for(closed_by_peer => 1);
backend->release;
matches finished_job($id), { succeeded => 2 };
is scalar backend->requests('/late')->@*, 2;



=== a backlog is not thrown at a server that comes back
--- spool
--- http_config
    fanout_max_detached 0;
--- backend
'*' => [ gate, delay(0.002), reply(200) ]
--- config
    fanout_require 0;
    fanout_stragglers persist;
    location /any    { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$fanout_item; fanout_concurrency 1000; }
    location /gently { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_concurrency 2; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my @ids = map { post_job '/gently' } 1 .. 20;
backend->wait_for(in_flight => 2);
push @ids, post_job '/any?ids=' . join ',', 1 .. 1000;
backend->wait_for(in_flight => 2 + 8);

backend->release;
finished_job($_) for @ids;
matches backend->stats, { requests => 1020, peak => sub { $_ > 10 && $_ <= 2 + 32 } };



=== a job's fanout_concurrency holds among its tasks from the spool
--- spool
--- http_config
    fanout_max_detached 0;
--- fleet: 5
--- backend
'*' => [ delay(0.01), reply(200) ]
--- config
    location / { fanout_each http://fleet; fanout_require 0; fanout_stragglers persist; fanout_concurrency 1; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
matches finished_job(post_job '/'), { succeeded => 5 };
is backend->stats->{peak}, 1;



=== a job that waits for its own server to answer lets other jobs pass
--- spool
--- http_config
    fanout_max_detached 0;
--- fleet: 1
--- backend
'/hang' => [ gate, reply(200) ],
'/ok'   => [ gate('ok'), reply(200) ]
--- config
    location / {
        fanout_task ok   http://$TEST_NGINX_FLEET_1/ok if=$arg_ok;
        fanout_task hang http://$TEST_NGINX_BACKEND/hang if=$arg_hang;
        fanout_require 0;
        fanout_stragglers persist;
        fanout_concurrency 1;
    }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
post_job '/?ok=1';
backend->wait_for(in_flight => 1);
my $slow = post_job '/?ok=1&hang=1';
backend->wait_for(in_flight => 2);
backend->release('ok');
matches finished_job(post_job '/?ok=1'), { succeeded => 1 };
backend->release;
matches finished_job($slow), { succeeded => 2 };



=== many servers that hang leave room for one that does not
--- spool
--- worker_connections: 4096
--- fleet: 130
--- backend
'/hang' => in_turn((reply(503)) x 1300, hang),
'/ok'   => in_turn(reply(503), reply(200))
--- main_config
    worker_shutdown_timeout 100ms;
--- config
    fanout_require 0;
    fanout_stragglers persist;
    fanout_retries 1 backoff=1h;
    fanout_timeout 24h;
    location /hang { fanout_each http://fleet; }
    location /ok   { fanout_task t http://$TEST_NGINX_BACKEND; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- needs: Test::Fanout::Tools::installed('sqlite3')
--- scenario
my $id = (map { post_job $_ } ('/hang') x 10, '/ok')[-1];
wait_until 'all wait', sub { sql('SELECT count(*) FROM tasks WHERE attempts = 1') == 1301 };
sql 'BEGIN IMMEDIATE; UPDATE tasks SET due = job; UPDATE lanes SET due = (SELECT min(job) FROM tasks WHERE lane = id); COMMIT';
matches finished_job($id), { succeeded => 1 };



=== the breaker and the budget postpone a stored task, and do not end it
--- spool
--- backend
'/broken' => in_turn(reply(500), reply(200)),
'*'       => in_turn(reply(503), reply(200))
--- config
    fanout_stragglers persist;
    location /broken { fanout_task t http://$TEST_NGINX_BACKEND; fanout_breaker 1 time=1500ms; fanout_retries 0; }
    location /budget { fanout_map $arg_ids http://$TEST_NGINX_REFUSED/$fanout_item; fanout_retries 1 backoff=1ms budget=0%; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
matches fetch_json('/broken'), { failed => 1 };
my $refused = fetch('/broken');
matches $refused, { status => 502, body => qr/"error":"pending"/ };
matches finished_job($refused->{headers}{'fanout-job'}), { results => { t => { ok => true, attempts => undef } } };

my $id = fetch_json('/budget?ids=' . join ',', 1 .. 30)->{job};
matches finished_job($id), { results => { map { $_ => { error => 'connect', attempts => 2 } } 1 .. 30 } };



=== a stored task keeps its deadline
--- spool
--- backend
'*' => in_turn(reply(503), hang)
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_require 0; fanout_stragglers persist; fanout_retries 9; fanout_timeout 1500ms; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
matches finished_job(post_job '/'), { results => { t => { error => 'timeout', sent => true, attempts => 2, time_ms => sub { $_ > 1000 } } } };



=== the servers of a name are found before the job is stored, or it is refused
--- spool
--- dns
'pods.test' => [ '127.0.0.2', '127.0.0.3' ], 'lost.test' => 'servfail'
--- config
    resolver $TEST_NGINX_RESOLVER ipv6=off;
    fanout_require 0;
    fanout_stragglers persist;
    location /each  { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_each http://$arg_name:$TEST_NGINX_BACKEND_PORT/ name=pods; }
    location /maybe { fanout_task t http://$TEST_NGINX_BACKEND/$arg_path optional; fanout_each http://lost.test/ name=pods optional; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
matches fetch('/each?name=lost.test'), { status => 503, headers => { 'fanout-job' => undef }, body => qr/"overloaded".*cannot be stored/ };
matches finished_job(post_job '/each?name=pods.test'),
    { results => exactly { map { $_ => { ok => true } } 't', map {"pods/127.0.0.$_:$TEST_NGINX_BACKEND_PORT"} 2, 3 } };
is backend->stats->{requests}, 3;

matches finished_job(post_job '/maybe?path=..'), { results => { t => { error => 'invalid' }, 'pods/lost.test' => { error => 'resolve' } }, failed => 2 };



=== a program judges a retry from the spool with its request's values
--- spool
--- backend
'*' => in_turn(reply_json({}), reply_json({}), reply_json({ user => 'ada', order => 7, sku => 'cup', item => { sku => 'cup' } }))
--- config
    location / {
        fanout_set $order $request_body /order;
        fanout_set $lines $request_body /lines;
        fanout_set $sku $fanout_item /sku;
        fanout_map $lines http://$TEST_NGINX_BACKEND/;
        fanout_success_if '. == {user: $arg_user, $order, $sku, item: $fanout_item} and $arg_none == null and $result.attempts == 3';
        fanout_require 0;
        fanout_stragglers persist;
        fanout_retries 5 backoff=1ms on=rejected;
    }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my $body = '{"order": 7, "lines": [{"sku": "cup"}]}';
matches finished_job(post_job 'POST /?user=ada', body => $body), { results => { 0 => { ok => true, attempts => 3 } } };
matches finished_job(post_job 'POST /?user=bob', body => $body), { results => { 0 => { rejected => true, attempts => 6 } } };



=== an attempt from the spool is checked as one in memory is
--- spool
--- backend
'/same' => reply_json('{"v": 1}'),
'/late/same'  => in_turn(reply(503), reply(503), reply_json('{"v": 1}')),
'/late/other' => in_turn(reply(503), reply(503), reply_json('{"v": 2}')),
'/late/text'  => in_turn(reply(503), reply(503), reply(200, 'not JSON'))
--- config
    fanout_stragglers persist;
    fanout_retries backoff=200ms;
    location /agree {
        fanout_task first http://$TEST_NGINX_BACKEND/same;
        fanout_task same  http://$TEST_NGINX_BACKEND/late/same;
        fanout_task other http://$TEST_NGINX_BACKEND/late/other;
        fanout_require 1;
        fanout_agree .v;
    }
    location /merge { fanout_task t http://$TEST_NGINX_BACKEND/late/text; fanout_require 0; fanout_format merge; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
matches finished_job(fetch('/agree')->{headers}{'fanout-job'})->{results},
    { same => { attempts => 3, agrees => true }, other => { attempts => 3, agrees => false } };
nginx->wait_for_log(qr/task "other" disagrees with "first"/);
matches finished_job(post_job 'GET /merge'), { failed => 1, results => { t => { error => 'protocol', attempts => 3 } } };



=== a retry from the spool keeps its TLS name, its protocol and its local address
--- needs: nginx->built_with('http_ssl') && nginx->built_with('http_v2') && certificate('a', names => 'DNS:a.test')
--- spool
--- backend
'*' => in_turn(reply(503), reply(200))
--- http_config
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_1 ssl http2;
        ssl_certificate $TEST_NGINX_SANDBOX/a.crt;
        ssl_certificate_key $TEST_NGINX_SANDBOX/a.key;
        location / { proxy_pass http://$TEST_NGINX_BACKEND; proxy_set_header X-Seen "$ssl_server_name $server_protocol $remote_addr"; }
    }
--- config
    location / {
        fanout_task t https://127.0.0.1:$TEST_NGINX_PORT_1/ ssl_name=$arg_name http_version=2;
        fanout_ssl_trusted_certificate $TEST_NGINX_SANDBOX/a.crt;
        fanout_bind $arg_from;
        fanout_require 0;
        fanout_stragglers persist;
        fanout_retries 1;
    }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
matches finished_job(post_job '/?name=a.test&from=127.0.0.9'), { succeeded => 1 };
matches backend->requests, [ ({ headers => { 'x-seen' => 'a.test HTTP/2.0 127.0.0.9' } }) x 2 ];



=== a gRPC call is retried from the spool
--- spool
--- streams: 10
--- backend
'*' => in_turn(map { [ head(200, 'content-type: application/grpc'), trailers("grpc-status: $_") ] } 14, 0)
--- config
    location / { fanout_task t grpc://$TEST_NGINX_BACKEND/a.B/C body=hi; fanout_require 0; fanout_stragglers persist; fanout_retries 1; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
matches finished_job(post_job '/'), { results => { t => { grpc_status => 0, attempts => 2 } } };
matches backend->requests, [ ({ body => "\0\0\0\0\2hi", headers => { te => 'trailers' } }) x 2 ];



=== every kind of answer names its job
--- spool
--- backend
'/ok'  => reply_json({ a => 1 }, 200, 'Fanout-Job: of-the-server', 'X-Secret: 1'),
'/bad' => reply(500)
--- config
    fanout_stragglers persist;
    fanout_report_headers X-Secret;
    location /bodies { fanout_task t http://$TEST_NGINX_BACKEND/ok; fanout_format bodies; }
    location /merge  { fanout_task t http://$TEST_NGINX_BACKEND/ok; fanout_format merge; }
    location /html   { fanout_task t http://$TEST_NGINX_BACKEND/ok; fanout_format html; }
    location /jq     { fanout_task t http://$TEST_NGINX_BACKEND/ok; fanout_format jq .t; }
    location /raw    { fanout_task t http://$TEST_NGINX_BACKEND/ok; fanout_format raw; }
    location /stream { fanout_task t http://$TEST_NGINX_BACKEND/ok; fanout_format raw; fanout_buffering off; }
    location /hidden { fanout_task t http://$TEST_NGINX_BACKEND/ok hidden; }
    location /page   { fanout_task t http://$TEST_NGINX_BACKEND/bad; fanout_retries 0; fanout_intercept_errors on; error_page 502 /sorry; }
    location /sorry  { return 200 sorry; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my $job = sub ($path) { finished_job(fetch($path)->{headers}{'fanout-job'}) };
matches $job->("/$_"), { results => { t => { ok => true, body => undef, headers => { 'x-secret' => [1] } } } }, $_ for qw(bodies merge html jq raw stream);
matches $job->('/hidden'), { results => { t => { ok => true, headers => undef } } };
matches $job->('/page'),   { failed => 1 };



=== attempts from the spool are logged and counted as their request's
--- spool
--- backend
'*' => in_turn(reply(503), reply(503), reply(200))
--- config
    location / {
        fanout_task other http://$TEST_NGINX_BACKEND/ if=0;
        fanout_task own   http://$TEST_NGINX_BACKEND/;
        fanout_require 0;
        fanout_stragglers persist;
        fanout_retries 2 backoff=1ms;
        fanout_log $TEST_NGINX_SANDBOX/stored.log if=$arg_log;
        add_header X-Id $request_id always;
    }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
    location = /metrics { fanout_metrics; }
--- scenario
my $headers = fetch('/?log=1', headers => [ 'traceparent: 00-' . 'ab' x 16 . '-' . 'cd' x 8 . '-01' ])->{headers};
finished_job($headers->{'fanout-job'});
finished_job(post_job '/');

my %common = (request_id => $headers->{'x-id'}, trace_id => 'ab' x 16, task => 'own', detached => true);
matches [ map { decode_json $_ } split /\n/, read_file "$TEST_NGINX_SANDBOX/stored.log" ],
    [ map { +{ %common, attempt => $_, ok => $_ == 3 ? true : false } } 1 .. 3 ];
my $metrics = samples(fetch('/metrics')->{body});
is_deeply [ @$metrics{ 'fanout_task_results_total{location="/",outcome="ok",task="own"}', 'fanout_retries_total{location="/"}', 'fanout_requests_total{location="/",status="202"}' } ], [ 2, 2, 2 ];



=== a job's report is only read
--- spool
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_require 0; fanout_stragglers persist; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my $id = post_job '/';
matches fetch("$_ /jobs/$id"), { status => 405, headers => { allow => 'GET, HEAD' }, body => qr/method_not_allowed/ }, $_ for qw(DELETE POST PUT);
is fetch("$_ /jobs/$id")->{status}, 200, $_ for qw(GET HEAD);
