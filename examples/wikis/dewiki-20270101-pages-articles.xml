<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/">
<siteinfo><dbname>dewiki</dbname><base>https://de.wikipedia.org/wiki/X</base><namespaces><namespace key="1">Talk</namespace></namespaces></siteinfo>
<page><title>Lissabon</title><ns>0</ns><id>1</id><revision><text>'''Lissabon''' ist die Hauptstadt von [[Portugal]] und liegt an der Mündung des [[Tajo]].</text></revision></page>
<page><title>Portugal</title><ns>0</ns><id>2</id><revision><text>'''Portugal''' ist ein Land im Südwesten Europas. Die Regierung sitzt in [[Lissabon]].</text></revision></page>
<page><title>Tajo</title><ns>0</ns><id>3</id><revision><text>Der '''Tajo''' ist ein Fluss, der durch Spanien und [[Portugal]] fließt und bei [[Lissabon]] das Meer erreicht.</text></revision></page>
</mediawiki>
