# HTTPS: verification, SNI, client certificates, and which tasks may share a connection.

use lib 't/lib';
use Test::Fanout;

plan skip_all => 'nginx is built without SSL' if !nginx->built_with('http_ssl');

certificate $_ for qw(ca other-ca);
certificate 'site',   issuer => 'ca', names => 'DNS:a.test,DNS:*.wild.test,DNS:secure,IP:127.0.0.1';
certificate 'b',      issuer => 'ca', names => 'DNS:b.test';
certificate 'client', issuer => 'ca', names => 'DNS:client.test';
certificate 'self',   names  => 'DNS:a.test';
certificate 'intermediate', issuer => 'ca';
certificate 'leaf',         issuer => 'intermediate', names => 'DNS:chain.test';
write_file sandbox() . '/chain.crt', join '', map { read_file sandbox() . "/$_.crt" } qw(leaf intermediate);

# OpenSSL takes this for the system's store.
$ENV{SSL_CERT_FILE} = sandbox() . '/ca.crt';

# The servers that every block calls. They answer what they saw of the handshake.
my $servers = <<'END';
    upstream secure { server 127.0.0.1:$TEST_NGINX_PORT_1; server 127.0.0.2:$TEST_NGINX_PORT_1; }
    resolver $TEST_NGINX_RESOLVER ipv6=off;
END
for ([ 1, 'a.test', 'site' ], [ 1, 'b.test', 'b' ], [ 2, 'a.test', 'self' ], [ 3, 'chain.test', 'chain', 'leaf' ]) {
    my ($port, $name, $certificate, $key) = (@$_, $_->[2]);

    # A server that asks for certificates refuses a Host that is not the name in SNI.
    my $verify = $name eq 'chain.test' ? 'optional' : 'off';
    $servers .= <<"END";
    server {
        listen 127.0.0.1:\$TEST_NGINX_PORT_$port ssl;
        listen 127.0.0.2:\$TEST_NGINX_PORT_$port ssl;
        server_name $name;
        ssl_certificate        \$TEST_NGINX_SANDBOX/$certificate.crt;
        ssl_certificate_key    \$TEST_NGINX_SANDBOX/$key.key;
        ssl_client_certificate \$TEST_NGINX_SANDBOX/ca.crt;
        ssl_verify_client $verify;
        ssl_protocols TLSv1.2 TLSv1.3;
        client_max_body_size 0;
        default_type application/json;
        location / { return 200 '{"sni":"\$ssl_server_name","client":"\$ssl_client_s_dn","connection":\$connection}'; }
        location /backend { proxy_pass http://\$TEST_NGINX_BACKEND; }
    }
END
}

add_block_preprocessor(sub {
    my $block = shift;
    $block->set_value(http_config => $servers . ($block->http_config // ''));
    $block->set_value(dns => 'map { ("$_.test" => ["127.0.0.1"]) } qw(a b c x.wild x.y.wild chain)');
});

sub result { fetch_json(shift)->{results}{a} }

run_blocks;

__DATA__

=== names and addresses are verified, and SNI is sent for names
--- config
    location /      { fanout_task a https://$arg_host:$TEST_NGINX_PORT_1/; }
    location /self  { fanout_task a https://a.test:$TEST_NGINX_PORT_2/; }
    location /chain { fanout_task a https://chain.test:$TEST_NGINX_PORT_3/; }
--- scenario
matches result("/?host=$_"), { ok => true, body => { sni => $_ } }, $_ for qw(a.test b.test x.wild.test);
matches result('/?host=127.0.0.1'), { ok => true, body => { sni => '' } }, 'an address in the certificate';
matches result('/chain'), { ok => true }, 'through an intermediate';
matches result($_), { ok => false, error => 'tls', message => qr/certificate/ }, $_
    for '/self', map {"/?host=$_"} qw(c.test x.y.wild.test 127.0.0.2);
is nginx->log_lines(qr/fanout task "a" failed/), 4;



=== fanout_ssl_trusted_certificate replaces the system's store
--- config
    location /      { fanout_task a https://a.test:$TEST_NGINX_PORT_1/; }
    location /other { fanout_task a https://a.test:$TEST_NGINX_PORT_1/; fanout_ssl_trusted_certificate $TEST_NGINX_SANDBOX/other-ca.crt; }
--- scenario
is result('/')->{status}, 200;
is result('/other')->{error}, 'tls';



=== fanout_ssl_name and ssl_name=; fanout_each verifies the host, not the addresses
--- config
    location /each     { fanout_each https://secure/; }
    location /setting  { fanout_task a https://secure/; fanout_ssl_name b.test; }
    location /override { fanout_task a https://secure/ ssl_name=$arg_name; fanout_ssl_name b.test; }
    location /nameless { fanout_task a https://c.test:$TEST_NGINX_PORT_1/; fanout_ssl_name $arg_name; }
    location /variable { fanout_task a https://secure/; fanout_ssl_name $arg_name; }
--- scenario
matches [ values fetch_json('/each')->{results}->%* ], [ ({ body => { sni => 'secure' } }) x 2 ];
is result('/setting')->{body}{sni}, 'b.test';
for my $path (qw(/override /variable)) {
    is result("$path?name=a.test")->{body}{sni}, 'a.test';
    is result("$path?name=c.test")->{error}, 'tls';
}
matches result('/nameless'), { ok => false, status => undef }, 'an empty name does not turn the check off';
is result('/variable?name=a.test:8443')->{body}{sni}, 'a.test', 'a port is dropped, as proxy_ssl_name does';



=== a connection is reused only with the same name, verification and certificates
--- config
    location /name       { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_1/ ssl_name=$arg_name; }
    location /unverified { fanout_task a https://a.test:$TEST_NGINX_PORT_2/; fanout_ssl_verify off; }
    location /verified   { fanout_task a https://a.test:$TEST_NGINX_PORT_2/; }
    location /trusting   { fanout_task a https://a.test:$TEST_NGINX_PORT_2/; fanout_ssl_trusted_certificate $TEST_NGINX_SANDBOX/self.crt; }
    location /plain      { fanout_task a http://127.0.0.1:$TEST_NGINX_PORT_1/; }
    location /anonymous  { fanout_task a https://chain.test:$TEST_NGINX_PORT_3/; }
    location /client {
        fanout_task a https://chain.test:$TEST_NGINX_PORT_3/;
        fanout_ssl_certificate     $TEST_NGINX_SANDBOX/client.crt;
        fanout_ssl_certificate_key $TEST_NGINX_SANDBOX/client.key;
    }
--- scenario
my @seen = map { result("/name?name=$_")->{body} } qw(a.test b.test a.test b.test);
is_deeply [ map { $_->{sni} } @seen ], [qw(a.test b.test a.test b.test)];
is_deeply [ @seen[ 2, 3 ] ], [ @seen[ 0, 1 ] ], 'each name reuses its own';

for my $lenient (qw(/unverified /trusting)) {
    is result($lenient)->{status}, 200, $lenient;
    is result('/verified')->{error}, 'tls', 'does not serve the location that verifies';
}
is result('/client')->{body}{client}, 'CN=client';
is result('/anonymous')->{body}{client}, '', 'a client certificate is not lent to others';
is result('/plain')->{status}, 400, 'nor a TLS connection to a plain task';



=== a large body each way, and a reload with TLS connections idle
--- backend
'/backend' => sub ($request) { reply(200, $request->{body}) }
--- config
    fanout_max_body 16m;
    location / { fanout_each https://secure; }
--- scenario
my $body   = join ',', 1 .. 1_000_000;
my $report = fetch('POST /backend', body => $body)->{body};
my $first  = index $report, qq{"$body"};
ok $first > 0 && rindex($report, qq{"$body"}) > $first, 'both servers return it whole';
nginx->wait_for_exit(nginx->reload);



=== a server that does not speak TLS, or needs another version
--- http_config
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_4 ssl;
        ssl_certificate     $TEST_NGINX_SANDBOX/site.crt;
        ssl_certificate_key $TEST_NGINX_SANDBOX/site.key;
        ssl_protocols TLSv1.2;
        return 200 $ssl_protocol;
    }
--- config
    location /plain { fanout_task a https://127.0.0.1:$TEST_NGINX_SERVER_PORT/; }
    location /older { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_4/; }
--- scenario
is result('/plain')->{error}, 'tls';
is result('/older')->{body}, 'TLSv1.2';



=== a client leaves during the handshake
--- config
    location / { fanout_task a https://$TEST_NGINX_BACKEND/; fanout_ssl_verify off; fanout_connect_timeout 1h; }
--- scenario
my $client = start '/';
backend->wait_for(open => 1);
$client->reset;
backend->wait_for(open => 0);



=== a client certificate chosen by a variable
--- config
    location / {
        fanout_task a https://chain.test:$TEST_NGINX_PORT_3/;
        fanout_ssl_certificate     $TEST_NGINX_SANDBOX/$arg_as.crt;
        fanout_ssl_certificate_key $TEST_NGINX_SANDBOX/$arg_as.key;
    }
--- scenario
is result("/?as=$_")->{body}{client}, "CN=$_" for qw(client b client);
matches result('/?as=absent'), { error => 'tls', message => 'cannot load certificate' };
ok nginx->log_lines(qr/failed: tls: .*absent\.crt/);
is result('/?as=b')->{body}{client}, 'CN=b', 'a file that is missing spoils no later task';
