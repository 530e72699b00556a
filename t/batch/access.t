# A batch grants no access that its caller lacks.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;
use Test::Fanout::Tools;

run_blocks;

__DATA__

=== a url cannot leave BASE
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND/api; }
--- scenario
my @urls = (
    qw(../admin /../admin /a/../../admin /.. /%2e%2E/admin /.%2e/admin /..%2Fadmin /a%2f..%2f..%2fadmin),
    '/..?x', '/..\\admin', '/..;/admin',
    'http://$TEST_NGINX_BACKEND/admin', 'http://127.0.0.2:$TEST_NGINX_BACKEND_PORT/api/x',
    'http://$TEST_NGINX_BACKEND_UNIX:/api/x', 'ftp://$TEST_NGINX_BACKEND/api/x',
);
matches $_, { status => 403, body => { error => { message => qr/\w/ } } }, $_->{id}
    for batch([ map { item($_, $_) } @urls ])->@*;
is_deeply backend->requests, [];



=== an odd url is refused, or else is one request under BASE
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND/api; }
--- scenario
my $other = '127.0.0.2:$TEST_NGINX_BACKEND_PORT';
for my $url ('-admin', '', '?q', '/..#x', "//$other/x", "\@$other/x", "/x HTTP/1.1\r\nX-Admin: 1\r\n\r\nGET /admin", "/\0") {
    my $before = backend->stats->{requests};
    my $status = batch([ item(1, $url) ])->[0]{status};
    my @sent   = splice backend->requests->@*, $before;
    matches \@sent, [ $status == 403 ? () : { server => '$TEST_NGINX_BACKEND', path => qr{^/api(/|$)}, headers => { 'x-admin' => undef } } ],
        encode_json [ $url, $status ];
}



=== an absolute url must lie under an allow= prefix, compared after parsing
--- config
    location /batch {
        fanout_batch http://$TEST_NGINX_BACKEND/api allow=http://127.0.0.2:$TEST_NGINX_BACKEND_PORT/public
            allow=http://localhost:$TEST_NGINX_BACKEND_PORT/;
    }
--- scenario
my $port     = $TEST_NGINX_BACKEND_PORT;
my %expected = (
    "http://127.0.0.2:$port/public"                  => 200,
    "http://127.0.0.2:$port/public/a?b"              => 200,
    "HTTP://LocalHost:$port/anything"                => 200,
    "http://127.0.0.2:$port/publications"            => 403,
    "http://127.0.0.2:$port/PUBLIC/a"                => 403,
    "http://127.0.0.2:$port/public/../private"       => 403,
    "http://127.0.0.2:$port/public/%2e%2e/private"   => 403,
    "https://127.0.0.2:$port/public"                 => 403,
    "http://127.0.0.2:$TEST_NGINX_PORT_1/public"     => 403,
    "http://127.0.0.3:$port/public"                  => 403,
    "http://127.0.0.2:$port\@127.0.0.3:$port/public" => 403,
);
is_deeply { map { $_->{id} => $_->{status} } batch([ map { item($_, $_) } keys %expected ])->@* }, \%expected;
is backend->stats->{requests}, 3;



=== the caller's credentials go to BASE alone, and no other header goes anywhere
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND/api allow=http://127.0.0.2:$TEST_NGINX_BACKEND_PORT/; }
--- scenario
my $other = 'http://127.0.0.2:$TEST_NGINX_BACKEND_PORT/';
my $responses = batch [ item(base => '/me'), item(other => $other), item(own => $other, headers => { authorization => 'Bearer own' }) ],
    headers => [ 'Authorization: Bearer caller', 'Cookie: a=1', 'Cookie: b=2', 'X-Private: 1' ];
matches [ map { $_->{body}{headers} } @$responses ], [
    { authorization => 'Bearer caller', cookie => qr/^a=1(; |\n)b=2$/, 'x-private' => undef, 'content-type' => undef },
    { authorization => undef,           cookie => undef,               'x-private' => undef },
    { authorization => 'Bearer own',    cookie => undef },
];



=== an item cannot forge the caller's address, the framing or the operator's headers, in any letter case
--- config
    location /batch {
        fanout_batch http://$TEST_NGINX_BACKEND;
        fanout_set_header X-Tenant operator;
        fanout_set_header X-Role "";
    }
--- scenario
my @names = qw(X-Real-IP X-Forwarded-For X-Forwarded-Host X-Forwarded-Proto Forwarded Host Fanout-Depth X-Tenant X-Role
    Content-Length Transfer-Encoding Connection Upgrade TE Trailer Keep-Alive Proxy-Authorization);
my @items = map { item($_, '/', method => 'POST', body => [1], headers => { $_ => '99', 'X-Own' => 'kept' }) }
    map { $_, lc, uc eq $_ ? () : uc } @names;
batch \@items, headers => [ 'X-Forwarded-For: 99', 'X-Real-IP: 99' ];

my $sent = exactly {
    'host'         => '$TEST_NGINX_BACKEND', 'x-real-ip'      => '127.0.0.1', 'x-forwarded-for' => '127.0.0.1',
    'fanout-depth' => 1,                     'x-tenant'       => 'operator',  'x-own'           => 'kept',
    'content-type' => 'application/json',    'content-length' => 3,
};
matches backend->requests, [ ({ headers => $sent, body => '[1]' }) x @items ];



=== nor with an underscore, which CGI servers read as a hyphen
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; fanout_set_header X-Tenant operator; }
--- scenario
post_batch([ item(1, '/', headers => { map { $_ => 'forged' } qw(X_Real_IP X-Forwarded_For X_Tenant) }) ])->response;
batch [ item(1, '/') ];
unlike $_->{head}, qr/forged/ for backend->requests->@*;



=== the caller's address is the one that realip found
--- needs: nginx->built_with('http_realip')
--- config
    set_real_ip_from 127.0.0.1;
    real_ip_header X-Client;
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; }
--- scenario
matches batch([ item(1, '/') ], headers => ['X-Client: 127.0.0.9'])->[0]{body}{headers},
    { 'x-real-ip' => '127.0.0.9', 'x-forwarded-for' => '127.0.0.9' };



=== a client's text is never read as an nginx variable
--- config
    location /batch { set $secret hidden; fanout_batch http://$TEST_NGINX_BACKEND; }
--- scenario
batch [ item(1, '/$secret', method => 'POST', headers => { 'X-A' => '$secret' }, body => ['${secret}']) ];
matches backend->requests, [ { target => '/$secret', headers => { 'x-a' => '$secret' }, body => '["${secret}"]' } ];



=== at BASE an item cannot replace the caller's credentials
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; }
--- scenario
batch [ item(1, '/', headers => { Authorization => 'own', Cookie => 'own=1' }) ],
    headers => [ 'Authorization: caller', 'Cookie: caller=1' ];
matches backend->requests, [ { headers => { authorization => 'caller', cookie => 'caller=1' } } ];



=== fanout_set_header is for BASE alone, and an item cannot set its headers anywhere
--- config
    location /batch {
        fanout_batch http://$TEST_NGINX_BACKEND/api allow=http://127.0.0.2:$TEST_NGINX_BACKEND_PORT/;
        fanout_set_header X-Api-Key secret;
        fanout_set_header Host api.example;
    }
--- scenario
my $other = '127.0.0.2:$TEST_NGINX_BACKEND_PORT';
my @items = map { item($_, $_, headers => { 'X-Api-Key' => 'forged' }) } '/me', "http://$other/";
matches [ map { $_->{body}{headers} } batch(\@items)->@* ],
    [ { 'x-api-key' => 'secret', host => 'api.example' }, { 'x-api-key' => undef, host => $other } ];



=== an item for this same nginx is checked as its caller would be
--- workers: 2
--- needs: nginx->built_with('http_v2') && installed('curl')
--- http_config
    upstream self { server 127.0.0.1:$TEST_NGINX_SERVER_PORT; }
    server {
        listen unix:$TEST_NGINX_SANDBOX/own.sock;
        location /admin { allow unix:; allow 127.0.0.1; deny all; proxy_pass http://$TEST_NGINX_BACKEND; }
        location /batch { fanout_batch http://self; }
    }
--- config
    location /address  { fanout_batch http://127.0.0.1:$TEST_NGINX_SERVER_PORT; }
    location /name     { fanout_batch http://localhost:$TEST_NGINX_SERVER_PORT; }
    location /upstream { fanout_batch http://self; }
    location /http2    { fanout_batch http://127.0.0.1:$TEST_NGINX_HTTP2_PORT; fanout_http_version 2; }
    location /socket   { fanout_batch http://unix:$TEST_NGINX_SANDBOX/own.sock:; }
    location /admin    { allow 127.0.0.1; deny all; proxy_pass http://$TEST_NGINX_BACKEND; }
    location /who      { return 200 $remote_addr; }
--- scenario
my $post = sub ($path, $item, @options) {
    my @curl = (qw(curl -q -sS --noproxy *), @options, "http://127.0.0.1:$TEST_NGINX_SERVER_PORT$path");
    return decode_json(output_of([ @curl, -d => encode_json { requests => [$item] } ]))->{responses}[0];
};
my @stranger = qw(--interface 127.0.0.2);
for my $path (qw(/address /name /upstream /http2 /socket)) {
    is $post->($path, item(1, '/admin'), @stranger)->{status}, 403, $path;
    is $post->($path, item(1, '/admin'))->{status}, 200, 'and the connection is not left with the last caller';
}
is_deeply [ grep { length $_->{headers}{'fanout-caller'} } backend->requests->@* ], [], 'the proof goes no further';
is $post->('/address', item(1, '/who', headers => { 'Fanout-Caller' => 'x 127.0.0.1' }), @stranger)->{body}, '127.0.0.2';
is $post->('/batch', item(1, '/admin'), '--unix-socket', '$TEST_NGINX_SANDBOX/own.sock')->{status}, 403, 'a caller on a socket is no 127.0.0.1';

matches fetch('/who', headers => ['Fanout-Caller: AAAA 10.0.0.1']), { status => 403 }, 'no client can claim an address';
nginx->reload;
is $post->('/address', item(1, '/who'), @stranger)->{body}, '127.0.0.2';
