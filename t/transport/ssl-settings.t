# The twins of proxy_ssl_*, sessions, and how a TLS connection fails and ends.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Tools;

plan skip_all => 'nginx is built without SSL' if !nginx->built_with('http_ssl');

my $box = sandbox;
certificate $_ for qw(ca other-ca);
certificate $_,         issuer => 'ca',       names => 'DNS:a.test,DNS:b.test,IP:127.0.0.1' for qw(site revoked ann bob);
certificate 'stranger', issuer => 'other-ca', names => 'DNS:stranger.test';
certificate 'middle',   issuer => 'ca';
certificate 'chain',    issuer => 'middle', names => 'IP:127.0.0.1';
write_file "$box/chain.crt", join '', map { read_file "$box/$_.crt" } qw(chain middle);

output_of [ qw(openssl pkey -aes128 -passout pass:right), -in => "$box/ann.key", -out => "$box/locked.key" ];
write_file "$box/passwords", "wrong\nright\n";

write_file "$box/index", '';
write_file "$box/ca.conf", "[ca]\ndefault_ca=own\n[own]\ndatabase=$box/index\ndefault_md=sha256\ndefault_crl_days=2\n";
output_of [ qw(openssl ca -config), "$box/ca.conf", -cert => "$box/ca.crt", -keyfile => "$box/ca.key", @$_ ]
    for [ -revoke => "$box/revoked.crt" ], [ '-gencrl', -out => "$box/ca.crl" ];
chmod 0644, glob "$box/*.key";    # the worker may run as another user

# The servers answer what they saw of the handshake.
my $servers = "fanout_keepalive 0; fanout_ssl_trusted_certificate $box/ca.crt;\n";
for ([ 1, 'site' ], [ 2, 'revoked' ], [ 3, 'chain' ]) {
    my ($port, $name) = @$_;
    $servers .= <<"END";
    server {
        listen 127.0.0.1:\$TEST_NGINX_PORT_$port ssl;
        ssl_certificate        $box/$name.crt;
        ssl_certificate_key    $box/$name.key;
        ssl_client_certificate $box/ca.crt;
        ssl_verify_client optional;
        ssl_verify_depth 2;
        ssl_protocols TLSv1.2 TLSv1.3;
        default_type application/json;
        return 200 '{"protocol":"\$ssl_protocol","cipher":"\$ssl_cipher","client":"\$ssl_client_s_dn","resumed":"\$ssl_session_reused"}';
    }
END
}
add_block_preprocessor(sub { $_[0]->set_value(http_config => $servers . ($_[0]->http_config // '')) });

sub result  { fetch_json(@_)->{results}{a} }
sub seen    { result(@_)->{body} }
sub resumed { join '', map { seen($_)->{resumed} } @_ }

# Runs CODE beside OpenSSL's server, on the fourth port. CODE gets the server's input.
sub with_s_server {
    my ($options, $code) = @_;
    my $server = IPC::Run::start(
        [ qw(openssl s_server -msg), -accept => "127.0.0.1:$ENV{TEST_NGINX_PORT_4}", -cert => "$box/site.crt", -key => "$box/site.key", @$options ],
        '<pipe', \*INPUT, '>&', "$box/s_server.log");
    my $ok = eval {
        wait_until 'the server listens', sub { s_server_said(qr/ACCEPT/) };
        $code->(\*INPUT);
        1;
    };
    $server->kill_kill;
    die $@ if !$ok;
}

sub s_server_said { scalar(() = read_file("$box/s_server.log") =~ /$_[0]/g) }

run_blocks;

__DATA__

=== sessions are resumed under TLS 1.2 and 1.3, unless that is off
--- config
    location /1.3 { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_1/; }
    location /1.2 { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_1/; fanout_ssl_protocols TLSv1.2; }
    location /off { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_1/; fanout_ssl_session_reuse off; }
    location /all { fanout_map $arg_ids https://127.0.0.1:$TEST_NGINX_PORT_1/; fanout_concurrency 5; }
--- scenario
is resumed(($_) x 4), '.rrr', $_ for '/1.3', '/1.2';
is resumed(('/off') x 3), '...';

my $results = fetch_json('/all?ids=' . join ',', 1 .. 50)->{results};
is scalar(grep { $_->{body}{resumed} eq 'r' } values %$results), 50, 'also by connections that overlap';



=== a session serves only its own address, name, certificate, settings and source
--- config
    fanout_ssl_name            $arg_name;
    fanout_ssl_certificate     $TEST_NGINX_SANDBOX/$arg_as.crt;
    fanout_ssl_certificate_key $TEST_NGINX_SANDBOX/$arg_as.key;
    fanout_bind                $arg_from;
    location /       { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_1/; }
    location /port   { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_2/; }
    location /blind  { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_1/; fanout_ssl_verify off; }
--- scenario
my @ways = ('/?as=ann', '/?as=bob', '/?as=ann&name=a.test', '/?as=ann&name=b.test', '/?as=ann&from=127.0.0.2', '/port?as=ann', '/blind?as=ann');
is resumed(@ways), '.' x @ways;
is resumed(@ways), 'r' x @ways;
is seen("/?as=$_")->{client}, "CN=$_" for qw(ann bob);

ok result('/blind?as=ann&name=c.test')->{ok};
is result('/?as=ann&name=c.test')->{error}, 'tls', 'an unverified session does not stand in for the check';



=== certificates that variables name are read once, with their chain, and again after a reload
--- config
    fanout_ssl_certificate     $TEST_NGINX_SANDBOX/$arg_as.crt;
    fanout_ssl_certificate_key $TEST_NGINX_SANDBOX/$arg_as.key;
    fanout_ssl_session_reuse off;
    location / { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_1/; }
--- scenario
my $box = sandbox;
is result('/?as=copy')->{message}, 'cannot load certificate';
ok nginx->log_lines(qr/failed: tls: .*cannot load certificate .*copy\.crt/);

write_file "$box/copy.$_", read_file "$box/chain.$_" for qw(crt key);
is seen('/?as=copy')->{client}, 'CN=chain';
write_file "$box/copy.$_", read_file "$box/bob.$_" for qw(crt key);
is seen('/?as=copy')->{client}, 'CN=chain';

nginx->reload;
is seen('/?as=copy')->{client}, 'CN=bob';



=== a key with a passphrase, fixed or from a variable
--- config
    fanout_ssl_password_file $TEST_NGINX_SANDBOX/passwords;
    fanout_ssl_certificate   $TEST_NGINX_SANDBOX/ann.crt;
    location /fixed    { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_1/; fanout_ssl_certificate_key $TEST_NGINX_SANDBOX/locked.key; }
    location /variable { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_1/; fanout_ssl_certificate_key $TEST_NGINX_SANDBOX/$arg_key; }
--- scenario
is seen($_)->{client}, 'CN=ann', $_ for '/fixed', '/variable?key=locked.key';



=== without its passphrase the task fails, and the worker asks nobody
--- config
    fanout_ssl_certificate $TEST_NGINX_SANDBOX/ann.crt;
    location /     { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_1/; fanout_ssl_certificate_key $TEST_NGINX_SANDBOX/$arg_key; }
    location /data { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_1/; fanout_ssl_certificate_key data:SECRET$arg_key; }
--- scenario
unlike fetch('/data')->{body} . nginx->error_log, qr/SECRET/, 'a key in place of a name is not quoted';

# Only an nginx in the foreground has an input to wait on.
nginx->stop;
write_file nginx->config_file, read_file(nginx->config_file) =~ s/daemon on/daemon off/r;
my $nginx = IPC::Run::start([ $ENV{TEST_NGINX_BINARY}, -p => "$ENV{TEST_NGINX_SERVROOT}/", -c => nginx->config_file ], '<pipe', \*INPUT);
nginx->wait_until_started;

my $result = eval { result '/?key=locked.key' };
close INPUT;
matches $result, { error => 'tls', message => qr/cannot load certificate key/ };
nginx->stop;
$nginx->finish;



=== protocols, ciphers and OpenSSL's commands
--- config
    fanout_ssl_conf_command Ciphersuites TLS_CHACHA20_POLY1305_SHA256;
    location /inherited { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_1/; }
    location /ciphers {
        fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_1/;
        fanout_ssl_protocols TLSv1.1 TLSv1.2;
        fanout_ssl_ciphers ECDHE-ECDSA-AES128-SHA256;
    }
    location /last {
        fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_1/;
        fanout_ssl_conf_command MaxProtocol TLSv1.2;
        fanout_ssl_conf_command CipherString ECDHE-ECDSA-AES256-SHA384;
        fanout_ssl_ciphers ECDHE-ECDSA-AES128-SHA256;
    }
--- scenario
matches seen('/inherited'), { protocol => 'TLSv1.3', cipher => 'TLS_CHACHA20_POLY1305_SHA256' };
matches seen('/ciphers'),   { protocol => 'TLSv1.2', cipher => 'ECDHE-ECDSA-AES128-SHA256' };
matches seen('/last'),      { protocol => 'TLSv1.2', cipher => 'ECDHE-ECDSA-AES256-SHA384' };



=== a revoked certificate, and too long a chain
--- config
    location /crl { fanout_task a https://127.0.0.1:$arg_port/; fanout_ssl_crl $TEST_NGINX_SANDBOX/ca.crl; }
    location /0   { fanout_task a https://127.0.0.1:$arg_port/; fanout_ssl_verify_depth 0; }
    location /1   { fanout_task a https://127.0.0.1:$arg_port/; fanout_ssl_verify_depth 1; }
--- scenario
ok result($_)->{ok}, $_ for '/crl?port=$TEST_NGINX_PORT_1', '/0?port=$TEST_NGINX_PORT_2', '/1?port=$TEST_NGINX_PORT_3';
matches result('/crl?port=$TEST_NGINX_PORT_2'), { error => 'tls', message => qr/revoked/ };
matches result('/0?port=$TEST_NGINX_PORT_3'),   { error => 'tls', message => qr/chain too long/ };



=== handshakes that fail together each have their own message
--- http_config
    server { listen 127.0.0.1:$TEST_NGINX_PORT_4 ssl; ssl_reject_handshake on; }
--- config
    location / {
        fanout_task plain   https://127.0.0.1:$TEST_NGINX_SERVER_PORT/;
        fanout_task rejects https://127.0.0.1:$TEST_NGINX_PORT_4/;
    }
--- request
GET /
--- error_code: 502
--- json
results => {
    plain   => { error => 'tls', message => qr/wrong version number|packet length too long/ },
    rejects => { error => 'tls', message => qr/unrecognized name/ },
}



=== a TLS 1.3 server refuses our certificate only after the handshake, and that is still "tls"
--- config
    location /none { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_4/ forward retries=1; }
    location /stranger {
        fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_4/ forward retries=1;
        fanout_ssl_certificate     $TEST_NGINX_SANDBOX/stranger.crt;
        fanout_ssl_certificate_key $TEST_NGINX_SANDBOX/stranger.key;
    }
--- scenario
with_s_server [ qw(-tls1_3 -Verify 1 -verify_return_error -CAfile), '$TEST_NGINX_SANDBOX/ca.crt' ], sub ($) {
    for my $body ('small', 'x' x 8_000_000) {
        matches result('POST /none', body => $body), { error => 'tls', message => qr/alert 116/, attempts => 2 };
        matches result('POST /stranger', body => $body), { error => 'tls', message => qr/unknown CA/, attempts => 2 };
    }
};



=== a connection ends with close_notify, after its response or without one
--- config
    location /       { fanout_task a https://127.0.0.1:$TEST_NGINX_PORT_4/; }
--- scenario
with_s_server [], sub ($input) {
    my $client = start '/';
    wait_until 'the request has come', sub { s_server_said(qr/GET/) == 1 };
    syswrite $input, "HTTP/1.1 204 No Content\r\n\r\n";
    is $client->json->{succeeded}, 1;
    wait_until 'the alert has come', sub { s_server_said(qr/<<<.*close_notify/) == 1 };

    $client = start '/';
    wait_until 'the request has come', sub { s_server_said(qr/GET/) == 2 };
    $client->leave;
    wait_until 'the alert has come', sub { s_server_said(qr/<<<.*close_notify/) == 2 };
};
